package etcdv2

import (
	"archive/tar"
	"bytes"
	"io"
	"path/filepath"
	"testing"

	"github.com/etcd-pilot/etcd-pilot/internal/core/cluster"
	"github.com/etcd-pilot/etcd-pilot/internal/test/testenv"
)

func sample() *Keyspace {
	k := New()
	k.create("/1/a/_b", false, "é\n", year2000+1, false)
	return k
}

func putRequest(path string) []byte {
	return withBytes(withBytes(withBytes(ints(1), fieldMethod, []byte(put)), fieldPath, []byte(path)), fieldValue, []byte("v"))
}

func sampleLog() []byte {
	var log bytes.Buffer
	w := &logWriter{w: &log}
	w.begin(1, 1, 0, 0)
	w.record(recordEntry, withBytes(ints(0, 1, 1), 4, putRequest("/1/replaced")))
	w.record(recordEntry, withBytes(ints(0, 1, 2), 4, putRequest("/1/dropped")))
	w.record(recordEntry, withBytes(ints(0, 2, 1), 4, putRequest("/1/stays")))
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
	f.Add(withBytes(ints(1, 0, 7), 4, []byte(`{"peerURLs":["u"]}`)), true)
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
