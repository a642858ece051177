package bench

import (
	"fmt"
	"os"
	"testing"

	"github.com/rp-dag/rp-dag/internal/testenv"
)

func TestMain(m *testing.M) {
	testenv.ServeNATSIfAsked()
	if len(os.Args) == 5 && os.Args[1] == plainWorkerArg {
		fmt.Fprintln(os.Stderr, runPlainWorker(os.Args[2], os.Args[3], os.Args[4]))
		os.Exit(1)
	}
	m.Run()
}
