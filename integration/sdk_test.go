package integration

import (
	"cmp"
	"encoding/json"
	"fmt"
	"maps"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"syscall"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"golang.org/x/text/language"

	"github.com/rp-dag/rp-dag/client/locale"
	"github.com/rp-dag/rp-dag/client/wire"
	"github.com/rp-dag/rp-dag/integration/rig"
	"github.com/rp-dag/rp-dag/internal/testenv"
)

func runToSuccess(t *testing.T, cmd *exec.Cmd) (output string) {
	t.Helper()
	process := testenv.Start(t, cmd)
	require.Zero(t, process.Wait(t), "%s:\n%s", cmd, process.Output())
	return process.Output()
}

func TestSDKPassesItsOwnTests(t *testing.T) {
	t.Parallel()
	for engine, args := range map[string][]string{"node": {"--test"}, "bun": {"test", "--timeout", "60000"}} {
		t.Run(engine, func(t *testing.T) {
			t.Parallel()
			cmd := rig.SDKCommand(t, engine, args...)
			files := rig.Surely(filepath.Glob(rig.SDKPath("build/test/*.test.js")))
			require.NotEmpty(t, files)
			r := rig.Start(t, "--firing-pause", "5ms")
			cmd.Args = append(cmd.Args, files...)
			cmd.Env = slices.Concat(cmd.Env, r.SDKEnv(), []string{"DEAD_ADDRESS=" + testenv.FreeAddr(t)})
			runToSuccess(t, cmd)
		})
	}
}

// The SDK cannot ask Intl for a locale's parents, so it has a table of its own.
func TestSDKFallsBackThroughTheSameLocales(t *testing.T) {
	t.Parallel()
	rig.SDKCommand(t, "node")
	// Intl gives these the code of a successor.
	const formerCountries = "AN CS NT SU YU"
	asked := strings.Fields(`zh zh_tw zh-HK zh-MO zh-CN zh-SG zh-Hant zh-Hans-TW zh-Hant-CN sr sr-Latn sr-ME sr-RS sr-Latn-RS nb nn-NO no
		de-CH-1996 de-AT-u-co-phonebk de-x-kids uz-Arab uz-Latn iw in-ID tl fil sw-CD en-150 en-001 es-419 pt-PT EN_gb`)
	for _, region := range language.Supported.Regions() {
		if code := region.String(); region.IsCountry() && region.Canonicalize() == region && region.M49() != 0 && !strings.Contains(formerCountries, code) {
			asked = append(asked, "en-"+code, "es-"+code, "pt-"+code, "fr-"+code)
		}
	}
	r := rig.Start(t)
	for _, engine := range rig.Engines {
		t.Run(engine, func(t *testing.T) {
			player := startSDKPlayer(t, engine, scenarioURLs{operatorNATS: r.NATSURL, readerValkey: r.ValkeyURL})
			var chains []string
			require.NoError(t, json.Unmarshal(player(scenarioStep{Do: "chains", Keys: asked}).Result, &chains))
			for i, name := range asked {
				want := locale.Chain(rig.Surely(locale.Canonical(name)), "")
				assert.Equal(t, strings.TrimSpace(strings.Join(want, " ")), chains[i], name)
			}
		})
	}
}

// The package is unpacked beside links to its own dependencies and nothing else, so the test needs no registry.
func TestSDKPackageWorksOutsideTheCheckout(t *testing.T) {
	t.Parallel()
	project := t.TempDir()
	installed := filepath.Join(project, "node_modules", "rp-dag")
	require.NoError(t, os.MkdirAll(installed, 0o700))
	// Its prepack script would build again, under the other tests' feet.
	pack := rig.SDKCommand(t, "npm", "pack", "--silent", "--ignore-scripts", "--offline", "--pack-destination", project, "--cache", t.TempDir())
	archive := filepath.Join(project, strings.TrimSpace(runToSuccess(t, pack)))
	runToSuccess(t, exec.Command("tar", "-xzf", archive, "-C", installed, "--strip-components", "1"))
	var manifest struct{ Dependencies map[string]string }
	require.NoError(t, json.Unmarshal(fileBytes(t, filepath.Join(installed, "package.json")), &manifest))
	for _, name := range append(slices.Collect(maps.Keys(manifest.Dependencies)), "@types/node") {
		link := filepath.Join(project, "node_modules", name)
		require.NoError(t, os.MkdirAll(filepath.Dir(link), 0o700))
		require.NoError(t, os.Symlink(rig.SDKPath("node_modules/"+name), link))
	}
	require.NoError(t, os.CopyFS(project, os.DirFS(rig.SDKPath("examples"))))
	require.NoError(t, os.WriteFile(filepath.Join(project, "package.json"), []byte(`{"type":"module"}`), 0o600))
	require.NoError(t, os.WriteFile(filepath.Join(project, "types.ts"), fileBytes(t, rig.SDKPath("test/types.ts")), 0o600))

	r := rig.Start(t)
	program := rig.SDKCommand(t, "node", "first-run.js")
	program.Dir, program.Env = project, append(program.Env, r.SDKEnv()...)
	require.Empty(t, runToSuccess(t, program))
	// On a busy machine the compiler needs longer than a test's patience.
	tsc := rig.SDKCommand(t, "node", rig.SDKPath("node_modules/typescript/bin/tsc"),
		"--noEmit", "--strict", "--module", "nodenext", "--lib", "esnext", "--skipDefaultLibCheck", "types.ts")
	tsc.Dir = project
	output, err := tsc.CombinedOutput()
	require.NoError(t, err, string(output))
	rig.Send(r, wire.CommitLog, wire.Announcement{Keys: []string{}})
	require.Contains(t, r.MustCLI("runs", "show", "order-1", "--exit-status"), "book-pickup")
	require.NotContains(t, string(fileBytes(t, rig.SDKPath("package-lock.json"))), `"resolved"`)
}

// TestTutorialWorksAsWritten types the console blocks of the tutorial. Each line under a command must be in its output,
// with … for any text. A block without a command goes on with the shop's terminal.
func TestTutorialWorksAsWritten(t *testing.T) {
	t.Parallel()
	rig.SDKCommand(t, "node")
	r := rig.Start(t, "--firing-pause", "5ms")
	shell := func(command string) *exec.Cmd {
		cmd := rig.SDKCommand(t, "sh", "-c", "exec "+command)
		cmd.Dir = rig.SDKPath("examples")
		cmd.Env = append(r.SDKEnv(), "PATH="+filepath.Dir(rig.Binary(t))+":"+os.Getenv("PATH"), "GORACE=atexit_sleep_ms=0", "RPDAG_TIMEOUT=1m")
		return cmd
	}
	tutorial, sources := string(fileBytes(t, "../docs/tutorial.md")), ""
	for _, file := range rig.Surely(filepath.Glob(rig.SDKPath("examples/*.js"))) {
		sources += string(fileBytes(t, file))
	}
	for _, quoted := range regexp.MustCompile("(?s)```js\n(.*?)```").FindAllStringSubmatch(tutorial, -1) {
		require.Contains(t, sources, quoted[1])
	}

	var shop *testenv.Process
	blocks := regexp.MustCompile("(?s)```console\n(.*?)```").FindAllStringSubmatch(tutorial, -1)
	require.NotEmpty(t, blocks)
	for _, block := range blocks {
		for i, part := range strings.Split("\n"+block[1], "\n$ ") {
			command, shown, _ := strings.Cut(part, "\n")
			switch {
			case i == 0 && shown == "":
			case shown == "^C\n":
				shop.Signal(syscall.SIGINT)
				require.Zero(t, shop.Wait(t), shop.Output())
			case command == "node shop.js":
				shop = testenv.Start(t, shell(command))
				fallthrough
			case i == 0:
				testenv.Eventually(t, func() error { return showsLines(shop.Output(), shown) })
			case strings.Contains(command, " list") || strings.Contains(command, " show"):
				testenv.Eventually(t, func() error {
					output, err := shell(command).CombinedOutput()
					return cmp.Or(showsLines(string(output), shown), err)
				})
			default:
				require.NoError(t, showsLines(runToSuccess(t, shell(command)), shown))
			}
		}
	}
}

func showsLines(output, lines string) error {
	for line := range strings.Lines(lines) {
		words := strings.Fields(regexp.QuoteMeta(line))
		if !regexp.MustCompile(strings.ReplaceAll(strings.Join(words, " +"), "…", ".*")).MatchString(output) {
			return fmt.Errorf("no line %q in:\n%s", line, output)
		}
	}
	return nil
}
