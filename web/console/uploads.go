package console

import (
	"crypto/rand"
	"io"
	"net/http"
	"slices"
	"sync"
	"time"

	"github.com/rp-dag/rp-dag/client/wire"
	"github.com/rp-dag/rp-dag/web/api"
)

// An uploaded file waits in memory between its preview and its import.
const (
	// maxUploadBytes leaves room for the rest of the form in the largest body that the server takes.
	maxUploadBytes = 8_000_000
	maxUploads     = 8
	uploadLifetime = time.Hour
)

type upload struct {
	id, name   string
	dictionary wire.DictionaryID
	// imported takes the place of content once the file has been sent. Both are under Console.importing.
	content  []byte
	imported *importResult
}

type uploads struct {
	mu  sync.Mutex
	all []*upload // oldest first
}

// keep drops the oldest upload if there is no room.
func (u *uploads) keep(file *upload) {
	u.mu.Lock()
	defer u.mu.Unlock()
	if len(u.all) == maxUploads {
		u.all = slices.Delete(u.all, 0, 1)
	}
	u.all = append(u.all, file)
	// The timer must not hold the file, or one that was dropped would stay in memory.
	id := file.id
	time.AfterFunc(uploadLifetime, func() { u.drop(id) })
}

func (u *uploads) drop(id string) {
	u.mu.Lock()
	defer u.mu.Unlock()
	u.all = slices.DeleteFunc(u.all, func(file *upload) bool { return file.id == id })
}

func (u *uploads) find(id string, dictionary wire.DictionaryID) (*upload, error) {
	u.mu.Lock()
	defer u.mu.Unlock()
	for _, file := range u.all {
		if file.id == id && file.dictionary == dictionary {
			return file, nil
		}
	}
	return nil, wire.Errorf(wire.NotFound, "the worker no longer has that file. "+
		"It keeps the last %d for an hour, and none over a restart. Upload it again", maxUploads)
}

// readUpload takes the file that is the first part of a form.
func readUpload(r *http.Request, dictionary wire.DictionaryID) (*upload, error) {
	form, err := r.MultipartReader()
	if err != nil {
		return nil, api.BodyError(err)
	}
	part, err := form.NextPart()
	if err != nil {
		return nil, api.BodyError(err)
	}
	if part.FileName() == "" {
		return nil, wire.Errorf(wire.BadRequest, "choose a file")
	}
	content, err := io.ReadAll(io.LimitReader(part, maxUploadBytes+1))
	if err != nil {
		return nil, api.BodyError(err)
	}
	if len(content) > maxUploadBytes {
		return nil, wire.Errorf(wire.TooLarge, "the file has over %s bytes; import it with rp-dag dict import", count(maxUploadBytes))
	}
	return &upload{id: rand.Text(), name: wire.Clip(part.FileName(), 200), dictionary: dictionary, content: content}, nil
}
