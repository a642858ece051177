package chaos

import (
	"testing"

	"github.com/rp-dag/rp-dag/internal/testenv"
)

func TestMain(m *testing.M) {
	testenv.ServeNATSIfAsked()
	m.Run()
}
