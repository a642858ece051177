package integration

import (
	"encoding/json"
	"errors"
	"fmt"
	"maps"
	"math/rand/v2"
	"slices"
	"strings"

	"github.com/stretchr/testify/require"

	"github.com/rp-dag/rp-dag/client/wire"
)

// A fleetModel is two projected dictionaries: versioned ships, which show the label of their country.
type fleetModel struct {
	// countries holds names by locale.
	countries map[string]map[string]string
	ships     map[string]fleetShip
	versions  map[string]int
	locales   []string
	serial    int
	// due is sent before anything else is made up.
	due []chaosMessage
}

type fleetShip struct {
	Country string `json:"country"`
	Tonnage int    `json:"tonnage"`
}

var fleetCountryLocales = []string{"en", "ru"}

func newFleetModel() *fleetModel {
	m := &fleetModel{countries: map[string]map[string]string{}, ships: map[string]fleetShip{}, versions: map[string]int{}, locales: fleetCountryLocales}
	m.due = []chaosMessage{fleetDefinition("countries", fleetCountryLocales, `"name":{"x-localized":true}`), m.shipsDefinition()}
	return m
}

func fleetDefinition(name string, locales []string, properties string) chaosMessage {
	return chaosMessage{subject: wire.DefineDictionary.Subject, outcome: "[]", body: fmt.Sprintf(
		`{"bundle":"fleet","name":%q,"projection":true,"locales":["%s"],"defaultLocale":"en","schema":{"type":"object","properties":{%s}}}`,
		name, strings.Join(locales, `","`), properties)}
}

func (m *fleetModel) shipsDefinition() chaosMessage {
	return fleetDefinition("ships", m.locales, `"tonnage":{"type":"integer"},"country":{"type":"string","x-references":"countries","x-resolve-label":true}`)
}

func (m *fleetModel) next(dice *rand.Rand) (message chaosMessage) {
	if len(m.due) > 0 {
		message, m.due = m.due[0], m.due[1:]
		return message
	}
	switch roll := dice.IntN(100); {
	case roll == 0:
		// Replacing a locale makes keys wrong, so the worker rewrites the dictionary unasked.
		m.locales = []string{"en", map[string]string{"ru": "de", "de": "ru"}[m.locales[1]]}
		return m.shipsDefinition()
	case roll == 1:
		return chaosMessage{subject: wire.Backfill.Subject, body: `{"bundle":"fleet","dictionary":"ships"}`, outcome: "[]"}
	case roll < 40:
		return fleetChanges("countries", []string{m.changeCountry(dice)}, 0, 0)
	}
	return m.changeShips(dice)
}

func fleetChanges(dictionary string, changes []string, stale, failed int) chaosMessage {
	return chaosMessage{
		subject: wire.ChangeRecords.Subject, rejected: failed > 0,
		body:    fmt.Sprintf(`{"bundle":"fleet","dictionary":%q,"changes":[%s]}`, dictionary, strings.Join(changes, ",")),
		outcome: fmt.Sprintf("[%d,%d,%d]", len(changes)-stale-failed, stale, failed),
	}
}

func fleetChange(key string, version *int64, data any) string {
	change := wire.Change{Key: key, Version: version, Delete: data == nil}
	if data != nil {
		change.Data = json.RawMessage(sortedJSON(data))
	}
	return sortedJSON(change)
}

func sortedJSON(v any) string {
	raw, _ := json.Marshal(v)
	return string(raw)
}

func randomCountry(dice *rand.Rand) string { return fmt.Sprint("C", dice.IntN(8)) }

func (m *fleetModel) changeCountry(dice *rand.Rand) string {
	key := randomCountry(dice)
	if dice.IntN(5) == 0 {
		delete(m.countries, key)
		return fleetChange(key, nil, nil)
	}
	m.serial++
	names := map[string]string{"en": fmt.Sprint("Land ", m.serial)}
	if dice.IntN(3) > 0 {
		names["ru"] = fmt.Sprint("Страна ", m.serial)
	}
	m.countries[key] = names
	return fleetChange(key, nil, map[string]any{"name": names})
}

func (m *fleetModel) changeShips(dice *rand.Rand) chaosMessage {
	var changes []string
	var stale, failed int
	for range 1 + dice.IntN(12) {
		m.serial++
		key, ship := fmt.Sprint("S", dice.IntN(200)), fleetShip{randomCountry(dice), m.serial}
		version, data := m.versions[key]+1, any(ship)
		switch roll := dice.IntN(20); {
		case roll == 0:
			data, failed = map[string]string{"tonnage": "heavy"}, failed+1
		case roll < 3 && version > 1:
			version, stale = version-1, stale+1
		case roll < 6:
			data, m.versions[key] = nil, version
			delete(m.ships, key)
		default:
			m.ships[key], m.versions[key] = ship, version
		}
		changes = append(changes, fleetChange(key, new(int64(version)), data))
	}
	return fleetChanges("ships", changes, stale, failed)
}

func (m *fleetModel) label(country, locale string) string {
	if name := m.countries[country][locale]; name != "" {
		return name
	}
	return m.countries[country]["en"]
}

// projected is all that Valkey must hold, in the form of valkeyContents.
func (m *fleetModel) projected() map[string]string {
	keys := map[string]string{}
	join := func(set, member string) { keys[set] = strings.TrimSpace(keys[set] + " " + member) }
	for _, key := range slices.Sorted(maps.Keys(m.countries)) {
		join("dictidx:fleet:countries", key)
		for _, locale := range fleetCountryLocales {
			keys["dict:fleet:countries:"+locale+":"+key] = sortedJSON(map[string]any{"businessKey": key, "name": m.label(key, locale)})
		}
	}
	for _, key := range slices.Sorted(maps.Keys(m.ships)) {
		ship := m.ships[key]
		join("dictidx:fleet:ships", key)
		join("fk:fleet:countries:"+ship.Country, "ships:"+key)
		for _, locale := range m.locales {
			record := map[string]any{"businessKey": key, "country": ship.Country, "tonnage": ship.Tonnage}
			if label := m.label(ship.Country, locale); label != "" {
				record["_resolved"] = map[string]string{"country": label}
			}
			keys["dict:fleet:ships:"+locale+":"+key] = sortedJSON(record)
		}
	}
	return keys
}

func (m *fleetModel) judge(r *rig) error {
	want, stored := map[string]string{}, map[string]string{}
	for key, names := range m.countries {
		want[key] = fleetChange(key, nil, map[string]any{"name": names})
	}
	for key, ship := range m.ships {
		want[key] = fleetChange(key, new(int64(m.versions[key])), ship)
	}
	for _, dictionary := range []string{"countries", "ships"} {
		all := wire.ListRecordsRequest{Bundle: "fleet", Dictionary: dictionary, Paging: wire.Paging{Limit: new(wire.MaxLimit)}}
		for _, record := range ask(r, wire.ListRecords, all).Items {
			stored[record.Key] = fleetChange(record.Key, record.Version, record.Data)
		}
	}
	projected := r.valkeyContents("dict:*", "dictidx:*", "fk:*")
	for key, value := range projected {
		if strings.HasPrefix(key, "dict:") {
			var record any
			require.NoError(r.t, json.Unmarshal([]byte(value), &record), key)
			projected[key] = sortedJSON(record)
		}
	}
	return errors.Join(differences("stored record", want, stored), differences("projected key", m.projected(), projected))
}
