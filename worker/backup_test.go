package worker

import (
	"net/http"
	"net/http/httptest"
	"path/filepath"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/rp-dag/rp-dag/internal/store"
)

func TestABackupThatIsSlowToBeginShowsLifeAndIsStillWhole(t *testing.T) {
	format := store.Format{Name: "test", Version: 2}
	db, err := store.Open(t.TempDir(), format)
	require.NoError(t, err)
	defer db.Close()
	heard := make(chan struct{})
	server := httptest.NewServer(http.HandlerFunc(func(rw http.ResponseWriter, _ *http.Request) {
		download, stop := withHeartbeat(rw)
		defer stop()
		<-heard
		assert.NoError(t, store.WriteArchive(download, []*store.DB{db}))
	}))
	defer server.Close()

	response, err := http.Get(server.URL)
	close(heard)
	require.NoError(t, err)
	defer response.Body.Close()
	require.NoError(t, store.SaveArchive(filepath.Join(t.TempDir(), "backup"), response.Body, []store.Format{format}))
}
