package client

import (
	"testing"

	"github.com/stretchr/testify/require"
)

func TestDictRecordFallsBackToRawValues(t *testing.T) {
	record := DictRecord(`{"businessKey":"ISS","owner":9007199254740993,"type":"OP","partners":["US",null,"XX"],"a*b":"star",
		"crew":[{"country":"XX"},{},{"country":"RU"}],"launch":{"site":"KZ","pad":"81"},
		"_resolved":{"type":"Operational","partners":["United States",null,null],"crew.country":[null,"Russia"],"launch.site":"Kazakhstan"}}`)
	for path, want := range map[string]string{
		"type": "Operational", "owner": "9007199254740993", "launch.site": "Kazakhstan", "launch.pad": "81",
		"a*b": "star", "crew.country": "XX, Russia", "absent": "", "t*": "",
	} {
		require.Equal(t, want, record.Label(path), path)
	}
	require.Equal(t, []string{"United States", "", "XX"}, record.Labels("partners"))
	require.Equal(t, "KZ", record.Text("launch.site"))
	require.Empty(t, DictRecord(nil).Label("type"))
}
