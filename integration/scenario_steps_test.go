package integration

import (
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/nats-io/nats.go"
	"github.com/valkey-io/valkey-go"

	"github.com/rp-dag/rp-dag/client"
	"github.com/rp-dag/rp-dag/client/mask"
	"github.com/rp-dag/rp-dag/client/wire"
	"github.com/rp-dag/rp-dag/integration/rig"
	"github.com/rp-dag/rp-dag/internal/testenv"
)

// A scenarioStep is one line of a file in testdata/scenarios. goPlayer.do and scenarioStage.do say what each kind does.
type scenarioStep struct {
	Do string `json:"do"`
	// On names the run or node that the step acts on, and As the one that it makes.
	On string `json:"on,omitempty"`
	As string `json:"as,omitempty"`
	// Name is that of a node, runtime, query, command, subject or server.
	Name string `json:"name,omitempty"`
	// Value is a payload, request or event. With Times it is a string, which is repeated.
	Value     json.RawMessage `json:"value,omitempty"`
	Times     int             `json:"times,omitempty"`
	TimeoutMs int             `json:"timeoutMs,omitempty"`

	Workflow    string            `json:"workflow,omitempty"`
	ID          string            `json:"id,omitempty"`
	Labels      map[string]string `json:"labels,omitempty"`
	Traceparent string            `json:"traceparent,omitempty"`
	Handoff     string            `json:"handoff,omitempty"`
	Attempt     int               `json:"attempt,omitempty"`
	Error       string            `json:"error,omitempty"`
	WakeAt      int64             `json:"wakeAt,omitempty"`
	Headers     nats.Header       `json:"headers,omitempty"`

	Partitions   int      `json:"partitions,omitempty"`
	QueueEntries int      `json:"queueEntries,omitempty"`
	Mask         []string `json:"mask,omitzero"`

	Definition wire.Definition `json:"definition,omitzero"`
	Locale     string          `json:"locale,omitempty"`
	Keys       []string        `json:"keys,omitempty"`
	Paths      []string        `json:"paths,omitempty"`

	// The result must fit Want at once, or Await in time. With WantError the step must fail, with an error that fits.
	Want      json.RawMessage `json:"want,omitempty"`
	Await     json.RawMessage `json:"await,omitempty"`
	WantError json.RawMessage `json:"wantError,omitempty"`
}

// A scenarioAnswer is what a client made of a step.
type scenarioAnswer struct {
	Result json.RawMessage `json:"result"`
	Error  *wire.Error     `json:"error"`
}

func answerOf(result any, err error) scenarioAnswer {
	refusal, refused := errors.AsType[*wire.Error](err)
	switch {
	case err == nil:
		return scenarioAnswer{Result: rig.Surely(wire.Encode(result))}
	case errors.Is(err, client.ErrQueued):
		refusal = &wire.Error{Code: "queued", Message: err.Error()}
	case !refused:
		refusal = &wire.Error{Message: err.Error()}
	}
	return scenarioAnswer{Error: refusal}
}

// recorded is what runs and nodes have in common.
type recorded interface {
	Cancel(cause error)
	Wait(wakeAt time.Time)
	Resume()
}

// A goPlayer carries steps out with the Go client, as sdk/typescript/test/driver.ts does with the SDK.
type goPlayer struct {
	t        *testing.T
	urls     scenarioURLs
	operator *client.Client

	nc       *nats.Conn
	runtime  *client.Client
	recorder *client.Recorder
	named    map[string]recorded
	handoffs map[string]client.Handoff
	cancel   context.CancelFunc
	serving  sync.WaitGroup

	mu       sync.Mutex
	errors   []string
	calls    []handlerCall
	released chan struct{}
}

type handlerCall struct {
	Trigger string          `json:"trigger"`
	Subject string          `json:"subject"`
	Data    json.RawMessage `json:"data"`
	Attempt int             `json:"attempt"`
	Hops    int             `json:"hops"`
	HasID   bool            `json:"hasId"`
	Tenant  string          `json:"tenant"`
}

func startGoPlayer(t *testing.T, urls scenarioURLs) scenarioPlayer {
	p := &goPlayer{t: t, urls: urls, named: map[string]recorded{}, handoffs: map[string]client.Handoff{}, released: make(chan struct{})}
	p.operator = rig.Surely(client.New(testenv.Connect(t, urls.operatorNATS)))
	return func(s scenarioStep) scenarioAnswer {
		ctx, cancel := context.WithTimeout(t.Context(), cmp.Or(time.Duration(s.TimeoutMs)*time.Millisecond, testenv.Patience))
		defer cancel()
		return answerOf(p.do(ctx, s))
	}
}

func (p *goPlayer) do(ctx context.Context, s scenarioStep) (result any, err error) {
	var reply json.RawMessage
	switch s.Do {
	case "connect":
		return nil, p.connect(s)
	case "disconnect":
		defer p.nc.Close()
		p.cancel()
		p.serving.Wait()
		return nil, p.recorder.Close(ctx)
	case "flush":
		return nil, p.recorder.Flush(ctx)
	case "stats":
		stats := p.recorder.Stats()
		return map[string]uint64{"queued": uint64(stats.Queued), "dropped": stats.Dropped, "payloadsOmitted": stats.PayloadsOmitted}, nil
	case "serve":
		p.serve(s.Name)
	case "beginStop":
		p.cancel()
	case "stop":
		p.cancel()
		p.serving.Wait()
	case "errors", "calls", "release":
		return p.observe(s.Do), nil
	case "query":
		err = p.operator.Request(ctx, wire.QueryPrefix+s.Name, s.Value, &reply)
		return reply, err
	case "command":
		var request untypedCommand
		err = cmp.Or(json.Unmarshal(s.Value, &request), p.operator.Submit(ctx, scenarioSubjects[s.Name], &request, &reply))
		return reply, err
	case "read":
		return p.read(ctx, s)
	default:
		return p.record(s)
	}
	return nil, nil
}

var scenarioSubjects = map[string]string{
	wire.CreateTrigger.Name: wire.CreateTrigger.Subject, wire.UpdateTrigger.Name: wire.UpdateTrigger.Subject,
	wire.DeleteTrigger.Name: wire.DeleteTrigger.Subject, wire.DefineDictionary.Name: wire.DefineDictionary.Subject,
	wire.ChangeRecords.Name: wire.ChangeRecords.Subject, wire.RetryFirings.Name: wire.RetryFirings.Subject,
}

type untypedCommand map[string]json.RawMessage

func (c untypedCommand) EnsureRequestID(id string) string {
	_ = json.Unmarshal(c["requestId"], &id)
	c["requestId"] = wire.AppendJSONString(nil, id)
	return id
}

func (p *goPlayer) connect(s scenarioStep) (err error) {
	p.errors, p.calls, p.cancel = nil, []handlerCall{}, func() {}
	p.nc = testenv.Connect(p.t, p.urls.runtimeNATS, nats.RetryOnFailedConnect(true))
	p.runtime = rig.Surely(client.New(p.nc))
	config := client.RecorderConfig{
		Valkey: valkey.MustParseURL(p.urls.runtimeValkey), Partitions: s.Partitions, QueueEntries: s.QueueEntries, OnError: p.noteError,
	}
	if s.Mask != nil {
		config.Mask = rig.Surely(mask.New(s.Mask...))
	}
	p.recorder, err = p.runtime.NewRecorder(config)
	return err
}

func (p *goPlayer) record(s scenarioStep) (result any, err error) {
	var value any
	if s.Value != nil {
		value = s.Value
	}
	var cause error
	if s.Error != "" {
		cause = errors.New(s.Error)
	}
	options := client.RunOptions{ID: s.ID, Params: value, Labels: s.Labels, Traceparent: s.Traceparent}
	run, isRun := p.named[s.On].(*client.Run)
	switch {
	case s.Do == "start" && s.Handoff != "":
		p.named[s.As] = p.recorder.StartChild(p.handoffs[s.Handoff], s.Workflow, options)
	case s.Do == "start":
		p.named[s.As] = p.recorder.Start(s.Workflow, options)
	case s.Do == "open":
		p.named[s.As] = run.OpenAttempt(s.Name, s.Attempt, value)
	case s.Do == "delegate":
		p.named[s.Name], p.named[s.As] = run.Delegate(s.Name, s.Workflow, options)
	case s.Do == "handOff":
		p.named[s.Name], p.handoffs[s.As] = run.HandOff(s.Name, value)
		return p.handoffs[s.As], nil
	case (s.Do == "close" || s.Do == "fail") && isRun:
		run.CloseWithResult(value, cause)
	case s.Do == "close" || s.Do == "fail":
		p.named[s.On].(*client.Node).Close(value, cause)
	case s.Do == "cancel":
		p.named[s.On].Cancel(cause)
	case s.Do == "wait" && s.WakeAt == 0:
		p.named[s.On].Wait(time.Time{})
	case s.Do == "wait":
		p.named[s.On].Wait(time.UnixMilli(s.WakeAt))
	case s.Do == "resume":
		p.named[s.On].Resume()
	default:
		return nil, fmt.Errorf("no such step: %s", s.Do)
	}
	return nil, nil
}

func (p *goPlayer) noteError(err error) {
	p.mu.Lock()
	defer p.mu.Unlock()
	p.errors = append(p.errors, err.Error())
}

func (p *goPlayer) observe(what string) any {
	p.mu.Lock()
	defer p.mu.Unlock()
	switch what {
	case "errors":
		return strings.Join(p.errors, "\n")
	case "calls":
		return p.calls
	}
	close(p.released)
	p.released = make(chan struct{})
	return nil
}

func (p *goPlayer) serve(name string) {
	cache := p.runtime.NewTriggerCache(client.TriggerCacheConfig{
		Name: name, Handle: p.handle, OnError: p.noteError, FetchTimeout: testenv.Patience / 4,
	})
	ctx, cancel := context.WithCancel(p.t.Context())
	p.cancel = cancel
	p.serving.Go(func() { _ = cache.Run(ctx) })
	testenv.Receive(p.t, cache.Loaded())
}

// handle does what the trigger's params say: it holds until a release, publishes the event anew, and fails so many times.
func (p *goPlayer) handle(_ context.Context, f client.Firing) (err error) {
	var params struct {
		Failures int
		Hold     bool
		Publish  string
	}
	_ = json.Unmarshal(f.Trigger.Params, &params)
	call := handlerCall{f.Trigger.ID, f.Event.Subject, nil, f.Attempt, f.Hops, f.ID != "", f.Event.Header.Get("Tenant")}
	if json.Valid(f.Event.Data) {
		call.Data = f.Event.Data
	}
	p.mu.Lock()
	p.calls = append(p.calls, call)
	released := p.released
	p.mu.Unlock()

	run := p.recorder.Start(f.Trigger.Script, f.RunOptions())
	if params.Hold {
		select {
		case <-released:
		case <-p.t.Context().Done():
		}
	}
	if params.Publish != "" {
		err = f.Publish(params.Publish, f.Event.Data)
	}
	if f.Attempt <= params.Failures {
		err = fmt.Errorf("try %d went wrong", f.Attempt)
	}
	run.Close(err)
	return err
}

func (p *goPlayer) read(ctx context.Context, s scenarioStep) (any, error) {
	kv := rig.Surely(valkey.NewClient(valkey.MustParseURL(p.urls.readerValkey + "?client_cache=0")))
	defer kv.Close()
	records, err := client.NewDictReader(kv, s.Definition).GetMany(ctx, s.Locale, s.Keys...)
	type field struct {
		Text   string   `json:"text"`
		Label  string   `json:"label"`
		Labels []string `json:"labels"`
	}
	shown := make([]map[string]any, len(records))
	for i, record := range records {
		if record == nil {
			continue
		}
		shown[i] = map[string]any{"key": record.Key()}
		for _, path := range s.Paths {
			shown[i][path] = field{record.Text(path), record.Label(path), append([]string{}, record.Labels(path)...)}
		}
	}
	return shown, err
}
