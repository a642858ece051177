package rig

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

// A FleetModel is two projected dictionaries: versioned ships, which show the label of their country.
type FleetModel struct {
	// countries holds names by locale.
	Countries map[string]map[string]string
	Ships     map[string]FleetShip
	Versions  map[string]int
	locales   []string
	serial    int
	// due is sent before anything else is made up.
	Due []ChaosMessage
}

type FleetShip struct {
	Country string `json:"country"`
	Tonnage int    `json:"tonnage"`
}

var fleetCountryLocales = []string{"en", "ru"}

func NewFleetModel() *FleetModel {
	m := &FleetModel{Countries: map[string]map[string]string{}, Ships: map[string]FleetShip{}, Versions: map[string]int{}, locales: fleetCountryLocales}
	m.Due = []ChaosMessage{fleetDefinition("countries", fleetCountryLocales, `"name":{"x-localized":true}`), m.shipsDefinition()}
	return m
}

func fleetDefinition(name string, locales []string, properties string) ChaosMessage {
	return ChaosMessage{Subject: wire.DefineDictionary.Subject, Outcome: "[]", Body: fmt.Sprintf(
		`{"bundle":"fleet","name":%q,"projection":true,"locales":["%s"],"defaultLocale":"en","schema":{"type":"object","properties":{%s}}}`,
		name, strings.Join(locales, `","`), properties)}
}

func (m *FleetModel) shipsDefinition() ChaosMessage {
	return fleetDefinition("ships", m.locales, `"tonnage":{"type":"integer"},"country":{"type":"string","x-references":"countries","x-resolve-label":true}`)
}

func (m *FleetModel) Next(dice *rand.Rand) (message ChaosMessage) {
	if len(m.Due) > 0 {
		message, m.Due = m.Due[0], m.Due[1:]
		return message
	}
	switch roll := dice.IntN(100); {
	case roll == 0:
		// Replacing a locale makes keys wrong, so the worker rewrites the dictionary unasked.
		m.locales = []string{"en", map[string]string{"ru": "de", "de": "ru"}[m.locales[1]]}
		return m.shipsDefinition()
	case roll == 1:
		return ChaosMessage{Subject: wire.Backfill.Subject, Body: `{"bundle":"fleet","dictionary":"ships"}`, Outcome: "[]"}
	case roll < 40:
		return FleetChanges("countries", []string{m.changeCountry(dice)}, 0, 0)
	}
	return m.changeShips(dice)
}

func FleetChanges(dictionary string, changes []string, stale, failed int) ChaosMessage {
	return ChaosMessage{
		Subject: wire.ChangeRecords.Subject, Rejected: failed > 0,
		Body:    fmt.Sprintf(`{"bundle":"fleet","dictionary":%q,"changes":[%s]}`, dictionary, strings.Join(changes, ",")),
		Outcome: fmt.Sprintf("[%d,%d,%d]", len(changes)-stale-failed, stale, failed),
	}
}

func FleetChange(key string, version *int64, data any) string {
	change := wire.Change{Key: key, Version: version, Delete: data == nil}
	if data != nil {
		change.Data = json.RawMessage(SortedJSON(data))
	}
	return SortedJSON(change)
}

func SortedJSON(v any) string {
	raw, _ := json.Marshal(v)
	return string(raw)
}

func randomCountry(dice *rand.Rand) string { return fmt.Sprint("C", dice.IntN(8)) }

func (m *FleetModel) changeCountry(dice *rand.Rand) string {
	key := randomCountry(dice)
	if dice.IntN(5) == 0 {
		delete(m.Countries, key)
		return FleetChange(key, nil, nil)
	}
	m.serial++
	names := map[string]string{"en": fmt.Sprint("Land ", m.serial)}
	if dice.IntN(3) > 0 {
		names["ru"] = fmt.Sprint("Страна ", m.serial)
	}
	m.Countries[key] = names
	return FleetChange(key, nil, map[string]any{"name": names})
}

func (m *FleetModel) changeShips(dice *rand.Rand) ChaosMessage {
	var changes []string
	var stale, failed int
	for range 1 + dice.IntN(12) {
		m.serial++
		key, ship := fmt.Sprint("S", dice.IntN(200)), FleetShip{randomCountry(dice), m.serial}
		version, data := m.Versions[key]+1, any(ship)
		switch roll := dice.IntN(20); {
		case roll == 0:
			data, failed = map[string]string{"tonnage": "heavy"}, failed+1
		case roll < 3 && version > 1:
			version, stale = version-1, stale+1
		case roll < 6:
			data, m.Versions[key] = nil, version
			delete(m.Ships, key)
		default:
			m.Ships[key], m.Versions[key] = ship, version
		}
		changes = append(changes, FleetChange(key, new(int64(version)), data))
	}
	return FleetChanges("ships", changes, stale, failed)
}

func (m *FleetModel) label(country, locale string) string {
	if name := m.Countries[country][locale]; name != "" {
		return name
	}
	return m.Countries[country]["en"]
}

// projected is all that Valkey must hold, in the form of valkeyContents.
func (m *FleetModel) projected() map[string]string {
	keys := map[string]string{}
	join := func(set, member string) { keys[set] = strings.TrimSpace(keys[set] + " " + member) }
	for _, key := range slices.Sorted(maps.Keys(m.Countries)) {
		join("dictidx:fleet:countries", key)
		for _, locale := range fleetCountryLocales {
			keys["dict:fleet:countries:"+locale+":"+key] = SortedJSON(map[string]any{"businessKey": key, "name": m.label(key, locale)})
		}
	}
	for _, key := range slices.Sorted(maps.Keys(m.Ships)) {
		ship := m.Ships[key]
		join("dictidx:fleet:ships", key)
		join("fk:fleet:countries:"+ship.Country, "ships:"+key)
		for _, locale := range m.locales {
			record := map[string]any{"businessKey": key, "country": ship.Country, "tonnage": ship.Tonnage}
			if label := m.label(ship.Country, locale); label != "" {
				record["_resolved"] = map[string]string{"country": label}
			}
			keys["dict:fleet:ships:"+locale+":"+key] = SortedJSON(record)
		}
	}
	return keys
}

func (m *FleetModel) Judge(r *Rig) error {
	want, stored := map[string]string{}, map[string]string{}
	for key, names := range m.Countries {
		want[key] = FleetChange(key, nil, map[string]any{"name": names})
	}
	for key, ship := range m.Ships {
		want[key] = FleetChange(key, new(int64(m.Versions[key])), ship)
	}
	for _, dictionary := range []string{"countries", "ships"} {
		all := wire.ListRecordsRequest{Bundle: "fleet", Dictionary: dictionary, Paging: wire.Paging{Limit: new(wire.MaxLimit)}}
		for _, record := range Ask(r, wire.ListRecords, all).Items {
			stored[record.Key] = FleetChange(record.Key, record.Version, record.Data)
		}
	}
	projected := r.ValkeyContents("dict:*", "dictidx:*", "fk:*")
	for key, value := range projected {
		if strings.HasPrefix(key, "dict:") {
			var record any
			require.NoError(r.T, json.Unmarshal([]byte(value), &record), key)
			projected[key] = SortedJSON(record)
		}
	}
	return errors.Join(Differences("stored record", want, stored), Differences("projected key", m.projected(), projected))
}
