package etcd

import (
	"bytes"
	"testing"

	"go.etcd.io/etcd/api/v3/etcdserverpb"
	"google.golang.org/grpc/mem"
	"google.golang.org/protobuf/proto"
)

// In any message that etcd's own type can decode, the codec finds the same blob.
func FuzzPieceCodec(f *testing.F) {
	for _, data := range [][]byte{nil, []byte("data")} {
		raw, _ := proto.Marshal(&etcdserverpb.SnapshotResponse{
			Header: &etcdserverpb.ResponseHeader{Revision: 3}, RemainingBytes: 9, Blob: data, Version: "3.6",
		})
		f.Add(raw)
	}
	f.Fuzz(func(t *testing.T, raw []byte) {
		var want etcdserverpb.SnapshotResponse
		var got blob
		halves := mem.BufferSlice{mem.SliceBuffer(raw[:len(raw)/2]), mem.SliceBuffer(raw[len(raw)/2:])}
		err := (&pieceCodec{whole: []byte("an earlier piece")}).Unmarshal(halves, &got)
		if proto.Unmarshal(raw, &want) == nil && (err != nil || !bytes.Equal(got, want.Blob)) {
			t.Fatalf("got %q, %v; want %q", got, err, want.Blob)
		}
	})
}
