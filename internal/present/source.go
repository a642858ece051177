package present

import "github.com/rp-dag/rp-dag/client/wire"

// SourceState says in a word or two what 'dict sync' is doing for a dictionary.
func SourceState(s wire.SourceStatus) string {
	switch {
	case s.Error != "":
		return "failing"
	case !s.Running && s.Mode == wire.SyncOnce:
		return "synced once"
	case !s.Running:
		return "stopped"
	case s.Mode == wire.SyncFollow:
		return "following"
	case s.Mode == wire.SyncPoll:
		return "polling"
	}
	return "syncing"
}
