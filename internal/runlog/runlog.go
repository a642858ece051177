package runlog

import "github.com/rp-dag/rp-dag/internal/store"

var Format = store.Format{Name: "log", Version: 1}

type Log struct{}
