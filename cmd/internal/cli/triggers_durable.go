package cli

import (
	"encoding/json"
	"errors"
	"io"
	"slices"
	"strings"
	"unicode/utf8"

	"github.com/spf13/cobra"
	"golang.org/x/text/encoding/unicode"
	"golang.org/x/text/transform"

	"github.com/rp-dag/rp-dag/client"
	"github.com/rp-dag/rp-dag/client/wire"
	"github.com/rp-dag/rp-dag/cmd/internal/term"
	"github.com/rp-dag/rp-dag/internal/query/filter"
	"github.com/rp-dag/rp-dag/triggers"
)

// A durableDefault says whether a new trigger is durable when the user has not chosen.
type durableDefault struct {
	durable bool
	// unknown is why the worker could not say.
	unknown error
}

func (a *app) askDurableDefault(cmd *cobra.Command) durableDefault {
	check, err := ask(cmd.Context(), a, wire.CheckCapture, wire.CaptureRequest{})
	return durableDefault{check.DurableByDefault, err}
}

// explain says what the default makes of new triggers. optOut is how to choose the other kind.
func (d durableDefault) explain(cmd *cobra.Command, optOut string) {
	switch {
	case d.durable:
		cmd.PrintErrln("note: new triggers are durable, since a runtime that takes firings has been seen; " + optOut + " makes one best effort")
	case d.unknown != nil:
		cmd.PrintErrln("warning: no worker says whether runtimes take firings, so a new trigger is best effort: " +
			"its events are missed while no runtime listens. 'rp-dag triggers convert' makes it durable")
	default:
		cmd.PrintErrln("warning: a new trigger is best effort: its events are missed while no runtime listens. " +
			"Once a runtime takes firings, 'rp-dag triggers convert' makes it durable")
	}
}

// checkCapture refuses topics whose events the worker could not keep. If no worker can tell, the edit goes ahead,
// and any such topic becomes a problem in the status.
func (a *app) checkCapture(cmd *cobra.Command, topics ...string) error {
	topics = slices.DeleteFunc(topics, func(topic string) bool { return topic == "" })
	if len(topics) == 0 {
		return nil
	}
	check, err := ask(cmd.Context(), a, wire.CheckCapture, wire.CaptureRequest{Topics: topics})
	if wire.HasCode(err, wire.BadRequest) {
		// The edit's own check names the fault.
		return nil
	}
	if err != nil {
		cmd.PrintErrln("warning: it is not known whether the events can be kept:", term.Printable(err.Error()))
		return nil
	}
	var faults []error
	for _, fault := range check.Refused {
		faults = append(faults, wire.Errorf(wire.Conflict, "the events on %s cannot be kept: %s; only a trigger that is not durable can have that topic",
			fault.Topic, fault.Reason))
	}
	if len(faults) == 0 && !check.DurableByDefault {
		cmd.PrintErrln("warning: no runtime that takes firings has been seen yet, and firings will wait for one")
	}
	return errors.Join(faults...)
}

// checkUpdate is checkCapture for an update that makes a trigger durable, or gives a durable one another topic.
func (a *app) checkUpdate(cmd *cobra.Command, u *wire.TriggerUpdate) error {
	if u.Topic == nil && u.Durable == nil && u.When == nil && u.Concurrency == nil {
		return nil
	}
	// Without a worker the edit is queued, and whatever is wrong with it, the worker says.
	list, _ := a.allTriggers(cmd.Context(), filter.Where("id", "eq", u.ID))
	for _, before := range list.Items {
		after, err := triggers.Updated(before, u)
		if err == nil && triggers.NeedsCapture(before, after) {
			return a.checkCapture(cmd, after.Topic)
		}
	}
	return nil
}

func newTriggersConvertCommand(a *app) *cobra.Command {
	var all bool
	var by wire.Attribution
	cmd := &cobra.Command{
		Use:   "convert {ID... | --all}",
		Short: "Make best-effort triggers durable, without losing an event",
		Long: `Make best-effort triggers durable. Runtimes go on hearing a topic until the worker keeps its events,
so none is lost. One that is published in that moment may fire twice.`,
		Example:           "  rp-dag triggers convert invoice",
		ValidArgsFunction: a.completeFromWorker(triggerIDCompletions),
		RunE: func(cmd *cobra.Command, ids []string) error {
			if (len(ids) > 0) == all {
				return usageErrorf("name triggers by their ids, or give --all")
			}
			list, err := a.allTriggers(cmd.Context(), filter.Where("durable", "eq", false))
			if err != nil {
				return err
			}
			var topics []string
			for _, t := range list.Items {
				if all {
					ids = append(ids, t.ID)
				}
				if slices.Contains(ids, t.ID) {
					topics = append(topics, t.Topic)
				}
			}
			if err := a.checkCapture(cmd, topics...); err != nil {
				return err
			}
			if len(ids) == 0 {
				cmd.PrintErrln("No trigger is best effort.")
			}
			return a.runEdits(cmd, ids, wire.UpdateTrigger.Subject, func(id string) client.Message {
				return &wire.TriggerUpdate{ID: id, Durable: new(true), Attribution: by}
			})
		},
	}
	cmd.Flags().BoolVar(&all, "all", false, "every trigger that is best effort")
	addAttribution(cmd, &by)
	return cmd
}

func newTriggersFireCommand(a *app) *cobra.Command {
	var req wire.FireRequest
	var data string
	cmd := &cobra.Command{
		Use:     "fire ID",
		Short:   "Fire a durable trigger by hand, whatever its condition says",
		Example: `  rp-dag triggers fire invoice --subject order.paid.42 --data '{"order":42}'`,
		Args:    cobra.ExactArgs(1), ValidArgsFunction: a.completeFromWorker(triggerIDCompletions),
		RunE: func(cmd *cobra.Command, args []string) (err error) {
			req.ID = args[0]
			if req.Data, err = eventData(cmd, data); err != nil {
				return err
			}
			return a.fire(cmd, req)
		},
	}
	cmd.Flags().StringVar(&data, "data", "", eventDataUsage)
	cmd.Flags().StringVar(&req.Subject, "subject", "", "the event's subject; the trigger's topic unless set")
	addAttribution(cmd, &req.Attribution)
	return cmd
}

const eventDataUsage = "the event's body as JSON, @FILE to read it from a file, or @- from standard input"

// eventData reads the value of --data.
func eventData(cmd *cobra.Command, value string) (data json.RawMessage, err error) {
	if value == "" {
		return nil, nil
	}
	data = json.RawMessage(value)
	if path, isFile := strings.CutPrefix(value, "@"); isFile {
		file, err := openInput(cmd.Context(), path)
		if err != nil {
			return nil, err
		}
		defer func() { _ = file.Close() }()
		// No NATS server takes a larger message. Editors may save UTF-16, or put a byte order mark first.
		const largest = 64 << 20
		text := transform.NewReader(io.LimitReader(file, largest), unicode.BOMOverride(transform.Nop))
		if data, err = io.ReadAll(text); err != nil {
			return nil, err
		}
	}
	if !utf8.Valid(data) {
		return nil, usageErrorf("--data must be UTF-8")
	}
	if fault, found := errors.AsType[*json.SyntaxError](json.Unmarshal(data, new(json.RawMessage))); found {
		return nil, usageErrorf(`--data must be JSON, such as '{"order":42}': at byte %d, %v`, fault.Offset, fault)
	}
	return data, nil
}

func newTriggersReleaseCommand(a *app) *cobra.Command {
	var req wire.SubjectRelease
	cmd := &cobra.Command{
		Use:   "release SUBJECT",
		Short: strings.TrimSuffix(wire.ReleaseSubject.Doc, "."),
		Long: `Streams may not overlap, so NATS refuses a stream of yours on a subject that the worker captures.
This frees the subject for a minute, in which you make your stream. The worker subscribes to the topics
until it can read from that, so an event that comes just as the subject changes hands may fire twice.`,
		Example: "  rp-dag triggers release 'order.>' && nats stream add ORDERS --subjects 'order.>' --defaults",
		Args:    cobra.ExactArgs(1), ValidArgsFunction: cobra.NoFileCompletions,
		RunE: func(cmd *cobra.Command, args []string) error {
			req.Subject = args[0]
			outcome, err := send(cmd.Context(), a, wire.ReleaseSubject, req)
			if err != nil {
				return err
			}
			return a.showLine(cmd, outcome, "%s is free until %s. Make your stream now.", req.Subject, momentText(outcome.Until))
		},
	}
	addAttribution(cmd, &req.Attribution)
	return cmd
}
