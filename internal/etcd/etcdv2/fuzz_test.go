package etcdv2

import (
	"archive/tar"
	"bytes"
	"errors"
	"io"
	"path/filepath"
	"testing"

	"go.etcd.io/raft/v3/raftpb"
	"google.golang.org/protobuf/encoding/protowire"
	"google.golang.org/protobuf/proto"

	"github.com/etcd-pilot/etcd-pilot/internal/core/cluster"
	"github.com/etcd-pilot/etcd-pilot/internal/test/testenv"
)

func sample() *Keyspace {
	k := New()
	k.create("/1/a/_b", false, []byte("é\n"), year2000+1, false)
	return k
}

func putRequest(path string) (b []byte) {
	for i, field := range []string{string(put), path, "v"} {
		b = protowire.AppendString(protowire.AppendTag(b, protowire.Number(fieldMethod+i), protowire.BytesType), field)
	}
	return b
}

func sampleLog() []byte {
	var log bytes.Buffer
	w := &recordWriter{to: &log}
	w.begin(1, 1, 0, 0)
	w.writeEntry(Entry{Term: 1, Index: 1, Data: putRequest("/1/replaced")})
	w.writeEntry(Entry{Term: 1, Index: 2, Data: putRequest("/1/dropped")})
	w.writeEntry(Entry{Term: 2, Index: 1, Data: putRequest("/1/stays")})
	return log.Bytes()
}

func loadLog(t *testing.T, log []byte) (*Replica, error) {
	dir := t.TempDir()
	testenv.Must(t, writeFile(filepath.Join(dir, "member", "wal", firstLogName), func(w io.Writer) error {
		_, err := w.Write(log)
		return err
	}))
	r, err := Load(t.Context(), Source{DataDir: dir})
	if err == nil {
		r.Close()
	}
	return r, err
}

func TestALaterEntryReplacesItsIndexAndAllAfter(t *testing.T) {
	log := sampleLog()
	r, err := loadLog(t, append(log, 200, 0, 0, 0, 0, 0, 0, 0, 8)) // and a torn record at the end
	testenv.Must(t, err)
	if _, ok := r.Get("/stays"); !ok || r.Index() != 1 {
		t.Fatalf("index %d, %+v", r.Index(), r.Survey(nil))
	}
}

// The checksum covers only a record's data, so nothing else shows that its type has been damaged.
func TestTheLastEntryIsNotDroppedWhenItsTypeIsDamaged(t *testing.T) {
	var last bytes.Buffer
	(&recordWriter{to: &last}).writeEntry(Entry{Term: 2, Index: 1, Data: putRequest("/1/stays")})
	for bit := range 7 {
		log := sampleLog()
		typeAt := bytes.LastIndex(log, last.Bytes()[lengthBytes:lengthBytes+3]) + 1
		log[typeAt] ^= 1 << bit
		if _, err := loadLog(t, log); !errors.Is(err, ErrDamaged) {
			t.Errorf("with type %d: got %v", log[typeAt], err)
		}
	}
}

func TestAWrappedRequestIsReplayed(t *testing.T) {
	k := New()
	wrapped := protowire.AppendBytes(protowire.AppendTag(nil, fieldMethod, protowire.BytesType), putRequest("/1/key"))
	testenv.Must(t, k.Apply(Entry{Data: wrapped}))
	if n, _ := k.Get("/key"); n.Value != "v" {
		t.Fatalf("got %+v", n)
	}
}

func roundTrip(t *testing.T, k *Keyspace) {
	var once, twice bytes.Buffer
	testenv.Must(t, k.Encode(&once))
	back, err := Decode(bytes.NewReader(once.Bytes()))
	testenv.Must(t, err)
	testenv.Must(t, back.Encode(&twice))
	if back.Index() != k.Index() || !bytes.ContainsRune(once.Bytes(), '\ufffd') && !bytes.Equal(once.Bytes(), twice.Bytes()) {
		t.Fatalf("%s came back as %s", &once, &twice)
	}
	k.Survey(nil)
}

func FuzzLog(f *testing.F) {
	f.Add(sampleLog())
	f.Fuzz(func(t *testing.T, log []byte) {
		if r, err := loadLog(t, log); err == nil {
			roundTrip(t, r.Keyspace)
		}
	})
}

func FuzzEntry(f *testing.F) {
	f.Add(putRequest("/1/a/../x"), false)
	change, err := proto.Marshal(&raftpb.ConfChange{NodeId: new(uint64(7)), Context: []byte(`{"peerURLs":["u"]}`)})
	testenv.Must(f, err)
	f.Add(change, true)
	f.Fuzz(func(t *testing.T, data []byte, membership bool) {
		if k := sample(); k.Apply(Entry{Data: data, Membership: membership}) == nil {
			roundTrip(t, k)
		}
	})
}

func FuzzSnapshotJSON(f *testing.F) {
	var b bytes.Buffer
	testenv.Must(f, sample().Encode(&b))
	f.Add(b.Bytes())
	f.Fuzz(func(t *testing.T, store []byte) {
		if k, err := Decode(bytes.NewReader(store)); err == nil {
			roundTrip(t, k)
		}
	})
}

func FuzzArchive(f *testing.F) {
	var b bytes.Buffer
	tw := tar.NewWriter(&b)
	testenv.Must(f, tw.WriteHeader(&tar.Header{Name: "member/wal/" + firstLogName, Size: int64(len(sampleLog()))}))
	_, _ = tw.Write(sampleLog())
	testenv.Must(f, tw.Close())
	f.Add(b.Bytes())
	f.Fuzz(func(t *testing.T, archive []byte) {
		if k, err := ReadArchive(bytes.NewReader(archive), t.TempDir(), cluster.Version{Major: 2}); err == nil {
			roundTrip(t, k)
		}
	})
}
