package checkpoint

import (
	"context"
	"crypto/rand"
	"crypto/sha256"
	"encoding/base64"
	"encoding/json"
	"errors"
	"fmt"
	"hash"
	"io"
	"maps"
	"slices"
	"time"

	"github.com/nats-io/nats.go"
	"github.com/nats-io/nats.go/jetstream"

	"github.com/rp-dag/rp-dag/internal/failpoint"
	"github.com/rp-dag/rp-dag/internal/store"
)

// The checkpoint is an ordinary object of JetStream's object store, but is written and read here a chunk at a
// time. The client library's Put replaces the old object before it knows that every new chunk was taken, which
// in a full bucket destroys both. Its Get needs a consumer, and cannot be interrupted.
const (
	bucket     = "DAG_CHECKPOINT"
	objectName = "dict"

	chunkPrefix = "$O." + bucket + ".C."
	metaPrefix  = "$O." + bucket + ".M."

	maxChunkBytes = 256 << 10
	// requestTimeout bounds each request to NATS.
	requestTimeout = 5 * time.Second
)

var metaSubject = metaPrefix + base64.URLEncoding.EncodeToString([]byte(objectName))

// Stream declares the bucket. It allows no direct reads, which a replica that lags could answer.
var Stream = jetstream.StreamConfig{
	Name:        "OBJ_" + bucket,
	Description: "rp-dag: the dictionaries as they stood where DAG_DICT now begins",
	Subjects:    []string{chunkPrefix + ">", metaPrefix + ">"},
	Discard:     jetstream.DiscardNew,
	AllowRollup: true,
}

var errDamaged = errors.New("the checkpoint is damaged")

// An object describes the checkpoint that is in force. It is zero where there is none.
type object struct {
	jetstream.ObjectInfo
	// position is that of the store which it was taken from.
	position store.Position
}

func (o object) exists() bool { return o.NUID != "" && !o.Deleted }

func readObject(ctx context.Context, stream jetstream.Stream) (o object, err error) {
	ctx, cancel := context.WithTimeout(ctx, requestTimeout)
	defer cancel()
	msg, err := stream.GetLastMsgForSubject(ctx, metaSubject)
	if errors.Is(err, jetstream.ErrMsgNotFound) {
		return o, nil
	}
	if err != nil {
		return o, err
	}
	err = json.Unmarshal(msg.Data, &o.ObjectInfo)
	if err == nil && o.exists() {
		err = json.Unmarshal([]byte(o.Metadata["position"]), &o.position)
	}
	if err != nil {
		return o, fmt.Errorf("%w: %w", errDamaged, err)
	}
	o.ModTime = msg.Time
	return o, nil
}

// An upload stores each Write as a chunk of a new object, which only commit puts in force. It fails once anybody
// else has written to the bucket.
type upload struct {
	ctx    context.Context
	js     jetstream.JetStream
	info   jetstream.ObjectInfo
	digest hash.Hash
	// chunkBytes leaves room for the base64 in which a chunk is read back.
	chunkBytes int
	// last is the sequence of the bucket's last message.
	last uint64
}

func newUpload(ctx context.Context, js jetstream.JetStream, last uint64) *upload {
	info := jetstream.ObjectInfo{ObjectMeta: jetstream.ObjectMeta{Name: objectName}, Bucket: bucket, NUID: rand.Text()}
	chunkBytes := min(maxChunkBytes, int(js.Conn().MaxPayload())/2)
	return &upload{ctx: ctx, js: js, info: info, digest: sha256.New(), chunkBytes: max(chunkBytes, 1), last: last}
}

func (u *upload) Write(data []byte) (written int, err error) {
	for written < len(data) {
		chunk := data[written:min(written+u.chunkBytes, len(data))]
		if err := u.publish(&nats.Msg{Subject: chunkPrefix + u.info.NUID, Data: chunk}); err != nil {
			return written, err
		}
		failpoint.Reach("checkpoint", "after-chunk")
		u.digest.Write(chunk)
		u.info.Chunks++
		u.info.Size += uint64(len(chunk))
		written += len(chunk)
	}
	return written, nil
}

func (u *upload) publish(msg *nats.Msg) error {
	ctx, cancel := context.WithTimeout(u.ctx, requestTimeout)
	defer cancel()
	ack, err := u.js.PublishMsg(ctx, msg, jetstream.WithExpectLastSequence(u.last))
	if err == nil {
		u.last = ack.Sequence
	}
	return err
}

// commit replaces the previous object in one message.
func (u *upload) commit(position store.Position) (object, error) {
	encoded, err := json.Marshal(position)
	if err != nil {
		return object{}, err
	}
	u.info.Metadata = map[string]string{"position": string(encoded)}
	u.info.Digest, u.info.ModTime = jetstream.GetObjectDigestValue(u.digest), time.Now()
	msg := &nats.Msg{Subject: metaSubject, Header: nats.Header{jetstream.MsgRollup: {jetstream.MsgRollupSubject}}}
	if msg.Data, err = json.Marshal(u.info); err != nil {
		return object{}, err
	}
	return object{ObjectInfo: u.info, position: position}, u.publish(msg)
}

// A download reads an object. It ends in io.EOF only if the bytes are those that were written.
type download struct {
	ctx    context.Context
	stream jetstream.Stream
	object object
	digest hash.Hash

	chunks   uint32
	sequence uint64
	unread   []byte
}

func newDownload(ctx context.Context, stream jetstream.Stream, o object) *download {
	return &download{ctx: ctx, stream: stream, object: o, digest: sha256.New()}
}

func (d *download) Read(p []byte) (int, error) {
	if len(d.unread) == 0 {
		if err := d.nextChunk(); err != nil {
			return 0, err
		}
	}
	n := copy(p, d.unread)
	d.unread = d.unread[n:]
	return n, nil
}

func (d *download) nextChunk() error {
	if d.chunks == d.object.Chunks {
		if jetstream.GetObjectDigestValue(d.digest) != d.object.Digest {
			return fmt.Errorf("%w: its bytes are not those that were written", errDamaged)
		}
		return io.EOF
	}
	ctx, cancel := context.WithTimeout(d.ctx, requestTimeout)
	defer cancel()
	msg, err := d.stream.GetMsg(ctx, d.sequence+1, jetstream.WithGetMsgSubject(chunkPrefix+d.object.NUID))
	if errors.Is(err, jetstream.ErrMsgNotFound) {
		return fmt.Errorf("%w: it has %d of its %d chunks", errDamaged, d.chunks, d.object.Chunks)
	}
	if err != nil {
		return err
	}
	d.digest.Write(msg.Data)
	d.chunks, d.sequence, d.unread = d.chunks+1, msg.Sequence, msg.Data
	return nil
}

// countChunks returns how many chunks the bucket holds, by subject.
func countChunks(ctx context.Context, stream jetstream.Stream) (map[string]uint64, error) {
	ctx, cancel := context.WithTimeout(ctx, requestTimeout)
	defer cancel()
	info, err := stream.Info(ctx, jetstream.WithSubjectFilter(chunkPrefix+">"))
	if err != nil {
		return nil, err
	}
	return info.State.Subjects, nil
}

// checkWhole fails if the bucket lacks any of an object's chunks.
func checkWhole(ctx context.Context, stream jetstream.Stream, o object) error {
	chunks, err := countChunks(ctx, stream)
	if held := chunks[chunkPrefix+o.NUID]; err == nil && held != uint64(o.Chunks) {
		return fmt.Errorf("%w: it has %d of its %d chunks", errDamaged, held, o.Chunks)
	}
	return err
}

// clearLeftovers removes the chunks that belong to no object, and returns the bucket's last sequence. It
// first writes to the bucket, so that no upload whose chunks it removes can still be committed: not one whose
// commit went unanswered, nor one of a former owner that was frozen.
func clearLeftovers(ctx context.Context, js jetstream.JetStream, stream jetstream.Stream) (uint64, error) {
	const fence = chunkPrefix + "fence"
	chunks, err := countChunks(ctx, stream)
	if err != nil {
		return 0, err
	}
	last := stream.CachedInfo().State.LastSeq
	publishing, cancel := context.WithTimeout(ctx, requestTimeout)
	defer cancel()
	ack, err := js.Publish(publishing, fence, nil)
	// A bucket that is too full for this is too full for a commit, and must be cleared all the same.
	if _, refused := errors.AsType[*jetstream.APIError](err); err != nil && !refused {
		return 0, fmt.Errorf("write to %s: %w", Stream.Name, err)
	}
	if err == nil {
		last = ack.Sequence
	}
	inForce, err := readObject(ctx, stream)
	if err != nil && !errors.Is(err, errDamaged) {
		return 0, err
	}
	delete(chunks, chunkPrefix+inForce.NUID)
	delete(chunks, fence)
	for _, subject := range append(slices.Collect(maps.Keys(chunks)), fence) {
		if err := purge(ctx, stream, jetstream.WithPurgeSubject(subject)); err != nil {
			return 0, fmt.Errorf("clear %s: %w", Stream.Name, err)
		}
	}
	return last, nil
}

func purge(ctx context.Context, stream jetstream.Stream, what jetstream.StreamPurgeOpt) error {
	ctx, cancel := context.WithTimeout(ctx, requestTimeout)
	defer cancel()
	return stream.Purge(ctx, what)
}
