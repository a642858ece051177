package cli

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"net"
	"net/http"
	"net/url"
	"os"
	"path/filepath"
	"strings"
	"sync/atomic"
	"time"

	"github.com/dustin/go-humanize"
	"github.com/spf13/cobra"

	"github.com/rp-dag/rp-dag/client/wire"
	"github.com/rp-dag/rp-dag/internal/store"
)

type backupResult struct {
	File  string `json:"file"`
	Bytes int64  `json:"bytes"`
}

func newBackupCommand(a *app) *cobra.Command {
	var address, token, dir string
	cmd := &cobra.Command{
		Use:   "backup [FILE]",
		Short: "Save all stores in one archive, while the worker runs",
		Long: `Save all stores in one archive, while the worker runs. With --data, read a stopped worker's folder instead.
FILE appears, or is replaced, only when the archive is whole. Without it, or if it is a folder, the name holds the time.`,
		Example: `  rp-dag backup
  rp-dag backup /backups --http worker:7450 --token "$TOKEN"
  rp-dag backup nightly.tar.zst --data /var/lib/rp-dag`,
		Args: cobra.MaximumNArgs(1),
		RunE: func(cmd *cobra.Command, args []string) error {
			path, err := backupPath(args)
			if err != nil {
				return err
			}
			if dir != "" {
				err = backUpFolder(cmd.Context(), dir, path)
			} else {
				err = backUpWorker(cmd.Context(), address, token, path, a.timeout)
			}
			if err != nil {
				return err
			}
			saved, err := os.Stat(path)
			if err != nil {
				return err
			}
			return a.showLine(cmd, backupResult{path, saved.Size()}, "Saved %s (%s).", path, humanize.IBytes(uint64(saved.Size())))
		},
	}
	cmd.Flags().StringVar(&address, "http", defaultConfig().HTTP, "the worker's HTTP address or URL")
	cmd.Flags().StringVar(&token, "token", "", "the worker's --token")
	alsoFromEnvironment(cmd.Flags())
	cmd.Flags().StringVar(&dir, "data", "", "back up this data folder, whose worker must be stopped")
	cmd.MarkFlagsMutuallyExclusive("http", "data")
	return cmd
}

func backupPath(args []string) (string, error) {
	path := "."
	if len(args) > 0 {
		path = args[0]
	}
	switch info, err := os.Stat(path); {
	case err == nil && info.IsDir():
		return filepath.Join(path, store.ArchiveName(time.Now())), nil
	case err == nil && !info.Mode().IsRegular(), path == "-":
		return "", usageErrorf("a backup is saved to a file or a folder, and %s is neither", path)
	}
	if _, err := os.Stat(filepath.Dir(path)); err != nil {
		return "", usageErrorf("cannot save the backup in %s: %v", filepath.Dir(path), errors.Unwrap(err))
	}
	return path, nil
}

func backUpFolder(ctx context.Context, dir, path string) error {
	err := withStores(dir, backupFormats, func(_ *store.Folder, formats []store.Format) error {
		var stores []*store.DB
		for _, format := range formats {
			db, err := store.OpenForBackup(dir, format)
			if err != nil {
				return err
			}
			defer func() { _ = db.Close() }()
			stores = append(stores, db)
		}
		archive, writer := io.Pipe()
		defer func() { _ = archive.Close() }()
		defer context.AfterFunc(ctx, func() { writer.CloseWithError(ctx.Err()) })()
		go func() { writer.CloseWithError(store.WriteArchive(writer, stores)) }()
		return store.SaveArchive(path, archive, backupFormats)
	})
	if errors.Is(err, store.ErrInUse) {
		return fmt.Errorf("a worker is running in %s; leave out --data to have it make the backup, and name it with --http", dir)
	}
	return err
}

func backUpWorker(ctx context.Context, address, token, path string, timeout time.Duration) error {
	base, err := workerURL(address)
	if err != nil {
		return err
	}
	ctx, giveUp := context.WithCancel(ctx)
	defer giveUp()
	request, err := http.NewRequestWithContext(ctx, http.MethodGet, base.JoinPath("api/v1/admin/backup").String(), nil)
	if err != nil {
		return err
	}
	if token != "" {
		request.Header.Set("Authorization", "Bearer "+token)
	}
	transport := http.DefaultTransport.(*http.Transport).Clone()
	transport.ResponseHeaderTimeout = timeout
	response, err := (&http.Client{Transport: transport}).Do(request)
	if err != nil {
		return fmt.Errorf("%w (%w)", wire.Errorf(wire.Unavailable,
			"no worker answers at %s; name its address with --http, or back up a stopped worker with --data", base.Host), errors.Unwrap(err))
	}
	defer func() { _ = response.Body.Close() }()
	switch response.StatusCode {
	case http.StatusOK:
		archive := &download{body: response.Body, timeout: timeout, giveUp: giveUp}
		err := store.SaveArchive(path, archive, backupFormats)
		switch {
		case err != nil && archive.silent.Load():
			return wire.Errorf(wire.Unavailable, "the worker at %s sent nothing for %s, and may be frozen; no backup was saved", base.Host, timeout)
		case archive.broken != nil && ctx.Err() == nil:
			return wire.Errorf(wire.Unavailable, "the worker at %s broke the backup off (%v), so none was saved; its log may say why", base.Host, archive.broken)
		}
		return err
	case http.StatusUnauthorized, http.StatusForbidden:
		return fmt.Errorf("the worker at %s answers %s; give its full token with --token", base.Host, response.Status)
	}
	var refusal wire.ErrorReply
	if json.NewDecoder(response.Body).Decode(&refusal) == nil && refusal.Error != nil {
		return refusal.Error
	}
	return fmt.Errorf("%s answers %s; is it an rp-dag worker?", base.Host, response.Status)
}

// A download gives up when one read gets nothing for too long. Time between reads does not count.
type download struct {
	body    io.Reader
	timeout time.Duration
	giveUp  func()
	silent  atomic.Bool
	broken  error
}

func (d *download) Read(p []byte) (int, error) {
	watch := time.AfterFunc(d.timeout, func() {
		d.silent.Store(true)
		d.giveUp()
	})
	defer watch.Stop()
	n, err := d.body.Read(p)
	if !errors.Is(err, io.EOF) && err != nil {
		d.broken = err
	}
	return n, err
}

// workerURL also takes what serve takes as --http, so that both can share RPDAG_HTTP.
func workerURL(address string) (*url.URL, error) {
	if !strings.Contains(address, "://") {
		address = "http://" + address
	}
	u, err := url.Parse(address)
	if err != nil || u.Host == "" {
		return nil, usageErrorf("--http must be host:port or a URL")
	}
	if u.Hostname() == "" || net.ParseIP(u.Hostname()).IsUnspecified() {
		u.Host = net.JoinHostPort("127.0.0.1", u.Port())
	}
	return u, nil
}
