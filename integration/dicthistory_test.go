package integration

import (
	"encoding/json"
	"fmt"
	"os"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/rp-dag/rp-dag/client/wire"
	"github.com/rp-dag/rp-dag/integration/rig"
	"github.com/rp-dag/rp-dag/internal/testenv"
	"github.com/rp-dag/rp-dag/projection"
)

func TestDictRevertOutlivesAKillAndARebuild(t *testing.T) {
	t.Parallel()
	const records = 5000
	p := rig.DictRig{Rig: rig.New(t)}
	p.UseNATS(testenv.StartNATS(t).URL)
	p.Env = []string{"RPDAG_FAILPOINT=projection/mid-revert@1"}
	p.Start()
	p.Define(projCraft)
	p.Fill(records, "RU")
	for half := range 2 {
		changes := make([]string, records/2)
		for i := range changes {
			changes[i] = rig.DictPut(fmt.Sprintf("c%06d", 2*i+half), `{"country":"US"}`)
		}
		p.Submit("records", `"changeId":"wrong",`+rig.DictChanges("craft", changes...))
	}
	const request = `{"requestId":"undo","bundle":"space","dictionary":"craft","change":"wrong"}`
	p.Publish(wire.RevertDictionary.Subject, request)
	require.Equal(t, -1, p.Worker.Wait(t))

	p.Env = nil
	p.Start()
	reply := p.PostAPI("revertDictionary", request)
	require.Equal(t, fmt.Sprint(records), reply.Field("updated"), reply.Body)
	p.Settle()
	require.Empty(t, p.List("SMEMBERS", "fk:space:countries:US"))
	p.RequireClean("craft", records)

	// A revert that is refused now must be refused in the rebuild, too.
	mine := p.Change("craft", rig.DictPut("c000001", `{"country":"FR"}`)).ChangeID
	later := p.Change("craft", rig.DictPut("c000001", `{"country":"DE"}`)).ChangeID
	_, err := p.Client.Revert(p.Ctx(), wire.PreviewRevertRequest{Bundle: "space", Dictionary: "craft", Change: mine}, wire.Attribution{})
	require.True(t, wire.HasCode(err, wire.Conflict), err)
	require.ErrorContains(t, err, later)
	history := func() wire.Page[wire.DictChange] {
		return rig.Ask(p.Rig, wire.DictionaryHistory, wire.DictHistoryRequest{Bundle: "space", Dictionary: "craft"})
	}
	before := history()
	require.Equal(t, 6, before.TotalCount)

	p.Stop()
	require.NoError(t, os.Remove(projection.Format.Path(p.Data)))
	p.Start("--adopt")
	p.AwaitDrained()
	p.Settle()
	require.Equal(t, before, history())
	require.Equal(t, []string{"craft:c000001"}, p.List("SMEMBERS", "fk:space:countries:DE"))
	require.Len(t, p.List("SMEMBERS", "fk:space:countries:RU"), records-1)
}

func TestDictListsOfManyPagesHaveEachItemOnce(t *testing.T) {
	t.Parallel()
	const records = 1100
	p := rig.DictRig{Rig: rig.Start(t)}
	p.Define(`"name":"d","projection":true,"locales":["en"],` +
		`"schema":{"properties":{"to":{"type":"array","x-references":"absent","x-resolve-label":true}}}`)
	var changes, keys, misses []string
	for i := range records {
		key := fmt.Sprintf("k%04d", i)
		changes, keys = append(changes, rig.DictPut(key, `{"name":"red","to":["a","b","c"]}`)), append(keys, key)
		misses = append(misses, key+"a", key+"b", key+"c")
	}
	p.Apply("d", changes...)
	p.Settle()

	var found wire.Page[wire.Miss]
	list := func(args ...string) (items []string) {
		require.NoError(t, json.Unmarshal([]byte(p.MustCLI(append(args, "--limit=0", "--offset=2", "--json")...)), &found))
		for _, item := range found.Items {
			items = append(items, item.Key+item.Value)
		}
		return items
	}
	require.Equal(t, keys[2:], list("dict", "list", "d", "--search=red"))
	require.Equal(t, records, found.TotalCount)
	require.Equal(t, misses[2:], list("dict", "misses", "d"))
	require.Equal(t, len(misses), found.TotalCount)
}
