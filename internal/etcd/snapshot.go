package etcd

import (
	"context"
	"errors"
	"fmt"
	"io"
	"slices"
	"time"

	"go.etcd.io/etcd/api/v3/etcdserverpb"
	"go.etcd.io/etcd/api/v3/v3rpc/rpctypes"
	clientv3 "go.etcd.io/etcd/client/v3"
	"google.golang.org/grpc"
	"google.golang.org/grpc/encoding"
	"google.golang.org/grpc/mem"
	"google.golang.org/protobuf/encoding/protowire"
)

// Snapshot streams the v3 database and its hash, with at least every write acknowledged so far.
func (c *Client) Snapshot(ctx context.Context, w io.Writer) error {
	ctx, cancel := context.WithCancelCause(ctx)
	defer cancel(nil)
	stalled := time.AfterFunc(callTimeout, func() { cancel(errors.New("etcd stopped sending its snapshot")) })
	defer stalled.Stop()
	_, err := c.V3.Get(ctx, "\x00", clientv3.WithCountOnly()) // a quorum read brings the member up to date
	var stream etcdserverpb.Maintenance_SnapshotClient
	if err == nil {
		codec := &pieceCodec{CodecV2: encoding.GetCodecV2("proto")}
		stream, err = c.maintenance().Snapshot(ctx, &etcdserverpb.SnapshotRequest{}, grpc.ForceCodecV2(codec))
	}
	for err == nil {
		var piece blob
		stalled.Reset(time.Minute)
		if err = stream.RecvMsg(&piece); errors.Is(err, io.EOF) {
			return nil
		} else if err == nil {
			stalled.Stop() // a slow writer is not etcd's fault
			if _, err := w.Write(piece); err != nil {
				return err
			}
		}
	}
	if ctx.Err() != nil {
		err = context.Cause(ctx)
	}
	return fmt.Errorf("read etcd's snapshot: %w", rpctypes.Error(err))
}

// blob is the data in one of a snapshot's messages. It is valid until the next message is received.
type blob []byte

// pieceCodec finds the blob in each [etcdserverpb.SnapshotResponse] of one stream, and reuses one buffer for all.
// The messages are just over 32 KiB, and for each one gRPC's own codec would clear 1 MiB and allocate another buffer.
type pieceCodec struct {
	encoding.CodecV2
	whole []byte
}

func (c *pieceCodec) Unmarshal(data mem.BufferSlice, into any) error {
	const blobField = 3
	c.whole = slices.Grow(c.whole[:0], data.Len())[:data.Len()]
	data.CopyTo(c.whole)
	for rest := c.whole; len(rest) > 0; {
		number, kind, n := protowire.ConsumeField(rest)
		if n < 0 {
			return protowire.ParseError(n)
		}
		if number == blobField && kind == protowire.BytesType {
			_, _, tag := protowire.ConsumeTag(rest)
			*into.(*blob), _ = protowire.ConsumeBytes(rest[tag:])
		}
		rest = rest[n:]
	}
	return nil
}
