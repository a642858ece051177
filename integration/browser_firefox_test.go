package integration

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"strings"
	"syscall"
	"testing"

	"github.com/coder/websocket"
	"github.com/coder/websocket/wsjson"
	"github.com/stretchr/testify/require"
	"github.com/tidwall/gjson"

	"github.com/rp-dag/rp-dag/integration/rig"
	"github.com/rp-dag/rp-dag/internal/testenv"
)

// firefoxPreferences switch off all that Firefox would fetch by itself. Without DNS, whatever a later
// version adds finds no server either.
const firefoxPreferences = `
user_pref("network.dns.disabled", true);
user_pref("network.trr.mode", 5);
user_pref("network.proxy.type", 0);
user_pref("network.captive-portal-service.enabled", false);
user_pref("network.connectivity-service.enabled", false);
user_pref("app.update.enabled", false);
user_pref("app.normandy.enabled", false);
user_pref("browser.newtabpage.enabled", false);
user_pref("browser.region.update.enabled", false);
user_pref("browser.safebrowsing.malware.enabled", false);
user_pref("browser.safebrowsing.phishing.enabled", false);
user_pref("datareporting.policy.dataSubmissionEnabled", false);
user_pref("dom.push.connection.enabled", false);
user_pref("extensions.update.enabled", false);
user_pref("media.gmp-manager.updateEnabled", false);
user_pref("dom.ipc.processPrelaunch.enabled", false);
`

// untilInputEnds is a script that runs its arguments, and kills its whole process group when its input ends.
// The input is a pipe from the test, which ends however the test does: a timeout or a kill runs no cleanup.
const untilInputEnds = `"$@" & read -r line; kill -s KILL 0`

// A firefox is a headless Firefox with one tab, driven over WebDriver BiDi by one goroutine.
type firefox struct {
	conn   *websocket.Conn
	tab    string
	lastID int64
}

func startFirefox(t *testing.T) *firefox {
	t.Helper()
	program, profile := findBrowser(t, "firefox-esr", "firefox"), t.TempDir()
	require.NoError(t, os.WriteFile(filepath.Join(profile, "user.js"), []byte(firefoxPreferences), 0o600))
	cmd := exec.Command("sh", "-c", untilInputEnds, "sh",
		program, "--headless", "--no-remote", "--profile", profile, "--remote-debugging-port", "0", "about:blank")
	cmd.Env = append(os.Environ(), "HOME="+profile)
	cmd.SysProcAttr = &syscall.SysProcAttr{Setpgid: true}
	_, err := cmd.StdinPipe()
	require.NoError(t, err)
	process := testenv.Start(t, cmd)
	// Its children write to the profile, so they must end before that is removed.
	t.Cleanup(func() { _ = syscall.Kill(-process.PID(), syscall.SIGKILL) })
	const listening = `(ws://127\.0\.0\.1:\d+)\s`
	process.AwaitOutput(t, listening)

	address := regexp.MustCompile(listening).FindStringSubmatch(process.Output())[1]
	conn, _, err := websocket.Dial(t.Context(), address+"/session", nil) //nolint:bodyclose // The connection has taken the body over.
	require.NoError(t, err)
	t.Cleanup(func() { _ = conn.CloseNow() })
	conn.SetReadLimit(-1)
	f := &firefox{conn: conn}
	_, err = f.call("session.new", `{"capabilities":{}}`)
	require.NoError(t, err)
	tab, err := f.call("browsingContext.create", `{"type":"tab"}`)
	require.NoError(t, err)
	f.tab = tab.Get("context").String()
	return f
}

func (f *firefox) open(r *rig.Rig, path string) *anyTab {
	r.T.Helper()
	tab := &anyTab{t: r.T, base: "http://" + r.HTTPAddr, driver: f}
	tab.visit(path)
	return tab
}

func (f *firefox) call(method, params string) (gjson.Result, error) {
	ctx, cancel := context.WithTimeout(context.Background(), testenv.Patience)
	defer cancel()
	f.lastID++
	command := fmt.Sprintf(`{"id":%d,"method":%q,"params":%s}`, f.lastID, method, params)
	if err := wsjson.Write(ctx, f.conn, json.RawMessage(command)); err != nil {
		return gjson.Result{}, err
	}
	// No event is subscribed to, so the next message is the reply.
	_, raw, err := f.conn.Read(ctx)
	reply := gjson.ParseBytes(raw)
	if err == nil && (reply.Get("type").Str == "error" || reply.Get("result.type").Str == "exception") {
		err = errors.New(reply.Raw)
	}
	return reply.Get("result"), err
}

func (f *firefox) navigate(url string) error {
	_, err := f.call("browsingContext.navigate", fmt.Sprintf(`{"context":%q,"url":%s,"wait":"complete"}`, f.tab, jsText(url)))
	return err
}

func (f *firefox) evaluate(expression string) (string, error) {
	result, err := f.call("script.evaluate",
		fmt.Sprintf(`{"target":{"context":%q},"expression":%s,"awaitPromise":false}`, f.tab, jsText(expression)))
	return result.Get("result.value").String(), err
}

func (f *firefox) sendKeys(keys string) error {
	const webDriverEnter = "\uE007"
	var actions []string
	for _, key := range strings.ReplaceAll(keys, enter, webDriverEnter) {
		actions = append(actions, fmt.Sprintf(`{"type":"keyDown","value":%[1]s},{"type":"keyUp","value":%[1]s}`, jsText(string(key))))
	}
	_, err := f.call("input.performActions",
		fmt.Sprintf(`{"context":%q,"actions":[{"type":"key","id":"keyboard","actions":[%s]}]}`, f.tab, strings.Join(actions, ",")))
	return err
}
