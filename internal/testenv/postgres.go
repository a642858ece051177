package testenv

import (
	"cmp"
	"context"
	"fmt"
	"net"
	"os"
	"os/exec"
	"path/filepath"
	"syscall"
	"testing"

	"github.com/jackc/pgx/v5"
	"github.com/stretchr/testify/require"
)

// PostgresPassword is that of the superuser, who is called admin.
const PostgresPassword = "s3cret-of-admin"

// nobody is the user that runs the server in root's tests, since PostgreSQL refuses to run as root.
const nobody = 65534

// A Postgres is a real server process, set for logical replication.
type Postgres struct {
	*Process
	Addr, URL string

	t        testing.TB
	bin, dir string
	args     []string
}

// StartPostgres starts RPDAG_TEST_POSTGRES, else postgres from PATH, with further settings such as "wal_level=replica".
func StartPostgres(t testing.TB, settings ...string) *Postgres {
	t.Helper()
	program, err := exec.LookPath(cmp.Or(os.Getenv("RPDAG_TEST_POSTGRES"), "postgres"))
	require.NoError(t, err, "no postgres on PATH; 'make test' gets one")
	program, err = filepath.EvalSymlinks(program)
	require.NoError(t, err)

	// The folders of t.TempDir are closed to the user that the server may have to run as.
	dir, err := os.MkdirTemp("", "rp-dag-postgres-")
	require.NoError(t, err)
	t.Cleanup(func() { _ = os.RemoveAll(dir) })
	require.NoError(t, os.Chmod(dir, 0o777))
	require.NoError(t, os.WriteFile(filepath.Join(dir, "password"), []byte(PostgresPassword), 0o644))

	p := &Postgres{Addr: FreeAddr(t), t: t, bin: filepath.Dir(program), dir: dir}
	p.URL = p.URLOf("admin", PostgresPassword)
	out, err := p.command("initdb", "-D", "data", "-U", "admin", "-A", "md5", "--pwfile", "password", "-E", "UTF8", "--no-locale", "-N").CombinedOutput()
	require.NoError(t, err, string(out))
	host, port, _ := net.SplitHostPort(p.Addr)
	p.args = []string{"-D", "data", "-h", host, "-p", port, "-k", ""}
	for _, setting := range append([]string{"wal_level=logical", "fsync=off", "shared_buffers=32MB"}, settings...) {
		p.args = append(p.args, "-c", setting)
	}
	p.Restart()
	return p
}

// URLOf is the server's address for another role.
func (p *Postgres) URLOf(role, password string) string {
	return fmt.Sprintf("postgres://%s:%s@%s/postgres?sslmode=disable", role, password, p.Addr)
}

func (p *Postgres) command(program string, args ...string) *exec.Cmd {
	cmd := exec.Command(filepath.Join(p.bin, program), args...)
	cmd.Dir = p.dir
	if os.Geteuid() == 0 {
		cmd.SysProcAttr = &syscall.SysProcAttr{Credential: &syscall.Credential{Uid: nobody, Gid: nobody}}
	}
	return cmd
}

// Restart ends the server as a crash would, if it runs, and starts it on the same address.
func (p *Postgres) Restart() {
	p.t.Helper()
	if p.Process != nil {
		p.crash(p.Process)
	}
	process := Start(p.t, p.command("postgres", p.args...))
	p.Process = process
	p.t.Cleanup(func() { p.crash(process) })
	p.AwaitOutput(p.t, "ready to accept connections")
}

// ServeTLS restarts the server with a certificate. It takes only a key that no other user can read.
func (p *Postgres) ServeTLS(certFile, keyFile string) {
	p.t.Helper()
	for name, from := range map[string]string{"server.crt": certFile, "server.key": keyFile} {
		content, err := os.ReadFile(from)
		require.NoError(p.t, err)
		path := filepath.Join(p.dir, "data", name)
		require.NoError(p.t, os.WriteFile(path, content, 0o600))
		if os.Geteuid() == 0 {
			require.NoError(p.t, os.Chown(path, nobody, nobody))
		}
	}
	p.args = append(p.args, "-c", "ssl=on")
	p.Restart()
}

// crash uses SIGQUIT, since after a kill the server's other processes would live on.
func (p *Postgres) crash(process *Process) {
	process.Signal(syscall.SIGQUIT)
	process.Wait(p.t)
}

// Connect returns a connection of the superuser that is closed when the test ends.
func (p *Postgres) Connect() *pgx.Conn {
	p.t.Helper()
	conn, err := pgx.Connect(context.Background(), p.URL)
	require.NoError(p.t, err)
	p.t.Cleanup(func() { _ = conn.Close(context.Background()) })
	return conn
}

// Exec runs statements in one transaction, on a connection of their own.
func (p *Postgres) Exec(statements string) {
	p.t.Helper()
	conn := p.Connect()
	_, err := conn.Exec(context.Background(), statements)
	require.NoError(p.t, err, statements)
	require.NoError(p.t, conn.Close(context.Background()))
}

// Value returns the one value of a query as text, which is empty for null.
func (p *Postgres) Value(query string) (text string) {
	p.t.Helper()
	conn := p.Connect()
	require.NoError(p.t, conn.QueryRow(context.Background(), "select coalesce(("+query+")::text, '')").Scan(&text), query)
	require.NoError(p.t, conn.Close(context.Background()))
	return text
}
