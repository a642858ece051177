package query

import (
	"crypto/rand"
	"encoding/json"
	"regexp"
	"strings"
	"sync"
	"time"

	"github.com/nats-io/nats.go"
	"github.com/nats-io/nats.go/micro"

	"github.com/rp-dag/rp-dag/client/wire"
	"github.com/rp-dag/rp-dag/internal/version"
)

const serviceName = "rp-dag"

// A discovery answers 'nats micro' about a Service. The micro package itself would count neither the time
// nor the errors of a reply that is sent after its handler has returned, and it runs one handler at a time.
type discovery struct {
	identity  micro.ServiceIdentity
	started   time.Time
	endpoints []*endpoint
}

// An endpoint is one query, and what it has answered.
type endpoint struct {
	info micro.EndpointInfo

	mu    sync.Mutex
	stats micro.EndpointStats
}

func newDiscovery() *discovery {
	return &discovery{started: time.Now().UTC(), identity: micro.ServiceIdentity{
		Name: serviceName, ID: rand.Text(), Version: semanticVersion(version.String()),
		Metadata: map[string]string{"version": version.String()},
	}}
}

var (
	release         = regexp.MustCompile(`^v?(\d+\.\d+\.\d+([-+][0-9A-Za-z.+-]+)?)$`)
	notAlphanumeric = regexp.MustCompile(`[^0-9A-Za-z]+`)
)

// semanticVersion spells a build's version as the services API demands.
func semanticVersion(build string) string {
	if match := release.FindStringSubmatch(build); match != nil {
		return match[1]
	}
	return "0.0.0+" + strings.Trim(notAlphanumeric.ReplaceAllString(build, "-"), "-")
}

func (d *discovery) addEndpoint(e *Entry, subject string) *endpoint {
	added := &endpoint{
		info: micro.EndpointInfo{
			Name: e.Name, Subject: subject, QueueGroup: micro.DefaultQueueGroup,
			Metadata: map[string]string{"description": e.Doc},
		},
		stats: micro.EndpointStats{Name: e.Name, Subject: subject, QueueGroup: micro.DefaultQueueGroup},
	}
	d.endpoints = append(d.endpoints, added)
	return added
}

// count records one request that was taken up at start, and its error if it failed.
func (e *endpoint) count(start time.Time, err error) {
	e.mu.Lock()
	defer e.mu.Unlock()
	e.stats.NumRequests++
	e.stats.ProcessingTime += time.Since(start)
	e.stats.AverageProcessingTime = e.stats.ProcessingTime / time.Duration(e.stats.NumRequests)
	if err != nil {
		e.stats.NumErrors++
		// The message may quote a request, which whoever asks for the figures need not be allowed to see.
		e.stats.LastError = string(wire.AsError(err).Code)
	}
}

// subscribe starts to answer. No endpoint may be added after it.
func (d *discovery) subscribe(nc *nats.Conn) (subs []*nats.Subscription, err error) {
	for _, verb := range []micro.Verb{micro.PingVerb, micro.InfoVerb, micro.StatsVerb} {
		toAll := micro.APIPrefix + "." + verb.String()
		toName := toAll + "." + serviceName
		for _, subject := range []string{toAll, toName, toName + "." + d.identity.ID} {
			sub, err := nc.Subscribe(subject, func(request *nats.Msg) {
				if reply, err := d.answer(verb); err == nil {
					_ = request.Respond(reply)
				}
			})
			if err != nil {
				return subs, err
			}
			subs = append(subs, sub)
		}
	}
	return subs, nil
}

func (d *discovery) answer(verb micro.Verb) ([]byte, error) {
	switch verb {
	case micro.InfoVerb:
		info := micro.Info{ServiceIdentity: d.identity, Type: micro.InfoResponseType}
		info.Description = "Execution log, triggers and dictionary projections"
		for _, e := range d.endpoints {
			info.Endpoints = append(info.Endpoints, e.info)
		}
		return json.Marshal(info)
	case micro.StatsVerb:
		stats := micro.Stats{ServiceIdentity: d.identity, Type: micro.StatsResponseType, Started: d.started}
		for _, e := range d.endpoints {
			e.mu.Lock()
			stats.Endpoints = append(stats.Endpoints, new(e.stats))
			e.mu.Unlock()
		}
		return json.Marshal(stats)
	default:
		return json.Marshal(micro.Ping{ServiceIdentity: d.identity, Type: micro.PingResponseType})
	}
}
