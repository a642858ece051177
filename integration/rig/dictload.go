package rig

import (
	"encoding/json"
	"fmt"
	"iter"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/rp-dag/rp-dag/client/wire"
	"github.com/rp-dag/rp-dag/internal/testenv"
)

// ReferenceProperties continues a schema's properties with n labelled references: ref0, ref1…
func ReferenceProperties(n int, target string) string {
	var properties strings.Builder
	for i := range n {
		fmt.Fprintf(&properties, `,"ref%d":{"type":"string","x-references":%q,"x-resolve-label":true}`, i, target)
	}
	return properties.String()
}

// A DictShape is a dictionary "items" whose references go to the dictionary "labels".
type DictShape struct {
	Locales           []string
	References, Bytes int
	// targets is how many labels the references are spread over.
	Targets int
	// scattered sends the keys in no order, as UUIDs come.
	Scattered bool
}

func (s DictShape) label(text string) string {
	return fmt.Sprintf(`{"name":{"ru":"Метка %s","en":"Label %[1]s","de":"Etikett %[1]s"%s}}`, text, s.furtherTranslations(text))
}

// furtherTranslations continues a name with a text for each locale after ru, en and de.
func (s DictShape) furtherTranslations(text string) string {
	var members strings.Builder
	for _, locale := range s.Locales[min(3, len(s.Locales)):] {
		fmt.Fprintf(&members, `,"%s":"%[1]s %s"`, locale, text)
	}
	return members.String()
}

// Start runs a worker on an outside NATS, whose memory is then not the worker's.
func (s DictShape) Start(b *testing.B) DictRig {
	p := DictRig{New(b)}
	p.UseNATS(testenv.StartNATS(b).URL)
	p.Start()
	properties := `"name":{"type":"string","x-localized":true},"mass":{"type":"number"},"active":{"type":"boolean"},"notes":{"type":"string"}`
	properties += ReferenceProperties(s.References, "labels")
	locales, _ := json.Marshal(s.Locales)
	p.Define(`"name":"labels","defaultLocale":"en"`)
	p.Define(fmt.Sprintf(`"name":"items","projection":true,"locales":%s,"schema":{"type":"object","required":["name"],"properties":{%s}}`, locales, properties))
	labels := make([]string, s.Targets)
	for i := range labels {
		labels[i] = DictPut(fmt.Sprint("L", i), s.label(fmt.Sprint(i)))
	}
	for part := range slices.Chunk(labels, 5000) {
		p.Change("labels", part...)
	}
	return p
}

func DictKey(i int) string { return fmt.Sprintf("item-%07d", i) }

func (s DictShape) Record(i int) string {
	data := fmt.Sprintf(`{"name":{"ru":"Аппарат %d","en":"Craft %[1]d","de":"Sonde %[1]d"%s},"mass":%d.5,"active":%t`,
		i, s.furtherTranslations(fmt.Sprint(i)), i%9973, i%3 == 0)
	for n := range s.References {
		data += fmt.Sprintf(`,"ref%d":"L%d"`, n, (i*7+n*31)%s.Targets)
	}
	for n := 0; len(data) < s.Bytes/2; n++ {
		data += fmt.Sprintf(`,"attribute%d":"value %d of a free-form attribute"`, n, i+n)
	}
	return data + `,"notes":"` + strings.Repeat("n", max(0, s.Bytes-len(data)-12)) + `"}`
}

// Messages yields n records in messages of about 512 KiB.
func (s DictShape) Messages(n int) iter.Seq[string] {
	return func(yield func(string) bool) {
		var changes []string
		for i := range n {
			at := i
			if s.Scattered {
				at = i * 611_953 % n // a prime, so that each key comes once
			}
			if changes = append(changes, DictPut(DictKey(at), s.Record(at))); len(changes)*s.Bytes < 512<<10 && i < n-1 {
				continue
			}
			if !yield(`{"bundle":"space",` + DictChanges("items", changes...) + `}`) {
				return
			}
			changes = nil
		}
	}
}

// Watch polls until done, gently enough to leave the cores to the worker.
func (p DictRig) Watch(done func() bool) {
	deadline := time.Now().Add(3 * testenv.Patience)
	for tick := time.Tick(time.Millisecond); !done(); <-tick {
		require.True(p.T, time.Now().Before(deadline), "the projection does not settle")
	}
}

// Load returns when all n records are visible in Valkey.
func (p DictRig) Load(messages iter.Seq[string], n int) {
	for body := range messages {
		p.Publish(wire.ChangeRecords.Subject, body)
	}
	p.Watch(func() bool {
		visible, _ := p.Do("SCARD", "dictidx:space:items").AsInt64()
		return int(visible) == n
	})
	p.Settle()
}

// Relabel returns when the last of n dependants shows the new label.
func (p DictRig) Relabel(s DictShape, n int, text string) {
	p.Publish(wire.ChangeRecords.Subject, `{"bundle":"space",`+DictChanges("labels", DictPut("L0", s.label(text)))+`}`)
	last := "items:" + s.Locales[len(s.Locales)-1] + ":" + DictKey(n-1)
	p.Watch(func() bool { return strings.Contains(p.Read(last), text) })
}
