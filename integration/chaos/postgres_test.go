package chaos

import (
	"fmt"
	"math/rand/v2"
	"os"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"
	"github.com/tidwall/gjson"
	"github.com/valkey-io/valkey-go"

	"github.com/rp-dag/rp-dag/integration/rig"
	"github.com/rp-dag/rp-dag/internal/testenv"
)

// geoOracle says in SQL alone what readers of the manual's example must find under each key.
const geoOracle = `
with locales(locale) as (values ('en'), ('ru')),
labels as (
	select c.id, c.code, l.locale, coalesce(
		(select name from country_names where country_id = c.id and locale = l.locale),
		(select name from country_names where country_id = c.id and locale = 'en')) as name
	from countries c, locales l where c.deleted_at is null)
select 'dict:geo:countries:' || locale || ':' || code, concat_ws(' ', id, name) from labels
union all
select 'dict:geo:cities:' || l.locale || ':' || c.id, concat_ws(' ', c.id,
	case when l.locale = 'ru' then coalesce(name_ru, name_en) else name_en end, population,
	(select name from labels where id = c.country_id and locale = l.locale))
from cities c, locales l
union all
select 'dict:geo:tariffs:en:' || zone || ':' || year, rate::text from tariffs`

func randomGeoStatement(random *rand.Rand) string {
	a, b, n := random.IntN(12), random.IntN(12), random.IntN(1_000_000)
	locale := []string{"en", "ru"}[n%2]
	statements := []string{
		fmt.Sprintf(`insert into countries select %d, 'C%d' where not exists (select from countries where id = %[1]d or code = 'C%[2]d')`, a, b),
		fmt.Sprintf(`update countries set code = case code when 'C%d' then 'C%d' else 'C%[1]d' end where code in ('C%[1]d', 'C%[2]d')`, a, b),
		fmt.Sprintf(`update countries set id = %d where id = %d and not exists (select from countries where id = %[1]d)`, a, b),
		fmt.Sprintf(`update countries set deleted_at = case when deleted_at is null then now() end where id = %d`, a),
		fmt.Sprintf(`delete from countries where id = %d and %d < 4`, a, b),
		fmt.Sprintf(`insert into country_names select id, '%s', 'n%d' from countries where id %% 3 = %d %% 3
			on conflict (country_id, locale) do update set name = excluded.name`, locale, n, a),
		fmt.Sprintf(`delete from country_names where country_id = %d and locale = '%s'`, a, locale),
		fmt.Sprintf(`insert into cities select i, 'c%d', nullif('г%d', 'г3'), %[1]d.000000000000000000001, (select id from countries where id = i %% 12)
			from generate_series(%[3]d, %[3]d + 20) i on conflict (id) do update set name_en = excluded.name_en, country_id = excluded.country_id`, n, a, b*10),
		fmt.Sprintf(`update cities set id = id + 1000 where id = %d and not exists (select from cities where id = %[1]d + 1000)`, a*b),
		fmt.Sprintf(`delete from cities where id %% 12 = %d`, a),
		fmt.Sprintf(`insert into tariffs values ('Z%d', %d, %d.50) on conflict (zone, year) do update set rate = excluded.rate`, a, b, n),
		fmt.Sprintf(`update tariffs set year = year + 100 + %d where zone = 'Z%d'`, n, a),
		fmt.Sprintf(`savepoint s; delete from cities; rollback to s; update cities set population = null where id = %d`, a),
	}
	if random.IntN(150) == 0 {
		return "truncate " + []string{"tariffs", "country_names", "cities"}[n%3]
	}
	return statements[random.IntN(len(statements))]
}

func TestChaosPostgresEndsAsSQLSaysItShould(t *testing.T) {
	t.Parallel()
	random := rand.New(rand.NewPCG(*chaosSeed, 16))
	r, pg := rig.Start(t), testenv.StartPostgres(t)
	pg.Exec(string(rig.Surely(os.ReadFile(rig.RepoPath("docs/examples/postgres/geo.sql")))))
	file := rig.RepoPath("docs/examples/postgres/geo.yaml")
	sync := r.StartSync(pg.URL, file)
	sync.AwaitOutput(t, "following PostgreSQL")

	transact := func(transactions int) {
		conn := pg.Connect()
		for range transactions {
			statements := []string{"begin"}
			for range 1 + random.IntN(4) {
				statements = append(statements, randomGeoStatement(random))
			}
			text := strings.Join(append(statements, "commit"), ";\n")
			_, err := conn.Exec(t.Context(), text)
			require.NoError(t, err, text)
		}
		require.NoError(t, conn.Close(t.Context()))
	}
	for round := range 9 {
		transact(random.IntN(60))
		switch round % 3 {
		case 0:
			sync.Kill()
			transact(random.IntN(20))
			sync = r.StartSync(pg.URL, file)
		case 1:
			pg.Restart()
		case 2:
			r.Worker.Kill() // and with it NATS
			transact(random.IntN(20))
			r.Start()
		}
		transact(random.IntN(20))
		awaitGeo(r, pg)
		// A new session compares everything, so what follows is left to replication alone.
		for range 5 {
			transact(8)
			awaitGeo(r, pg)
		}
	}
}

func awaitGeo(r *rig.Rig, pg *testenv.Postgres) {
	r.T.Helper()
	want := gjson.Parse(pg.Value(`select jsonb_object_agg(key, value) from (` + geoOracle + `) o(key, value)`)).Map()
	testenv.Eventually(r.T, func() error {
		keys := rig.Surely(r.KV.Do(r.Ctx(), r.KV.B().Keys().Pattern("dict:geo:*").Build()).AsStrSlice())
		for key, reply := range rig.Surely(valkey.MGet(r.KV, r.Ctx(), keys)) {
			record, _ := reply.ToString()
			var words []string
			for _, field := range gjson.GetMany(record, "id", "name", "population", "rate", "_resolved.country_id") {
				if field.Type != gjson.Null {
					words = append(words, strings.Trim(field.Raw, `"`))
				}
			}
			if !want[key].Exists() || want[key].Str != strings.Join(words, " ") {
				return fmt.Errorf("%s holds %s, and SQL says %s", key, record, want[key].Raw)
			}
		}
		if len(keys) != len(want) {
			return fmt.Errorf("Valkey has %d records, and SQL says %d", len(keys), len(want))
		}
		return nil
	})
}
