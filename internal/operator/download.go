package operator

import (
	"context"
	"fmt"
	"io"

	"github.com/etcd-pilot/etcd-pilot/internal/etcd/etcdv3"
	"github.com/etcd-pilot/etcd-pilot/pkg/backup"
)

// WriteSnapshot writes the v3 data of a state as "etcdctl snapshot save" would. It names no version, so any etcd 3 takes it.
func WriteSnapshot(ctx context.Context, w io.Writer, state *backup.State) error {
	if survey := state.Survey(nil); state.Backup.Version.IsV2() || survey.Keys > 0 && !survey.HasV3 {
		return fmt.Errorf("%s is all in the v2 keyspace, and a snapshot holds only v3 keys: "+
			`look into it with "etcd-pilot backup serve", or restore it`, state.Holds)
	}
	seed, err := state.AsIs()
	if err != nil {
		return err
	}
	return etcdv3.WriteSnapshot(untilDone{ctx, w}, seed.DB)
}

// untilDone ends a long write when its context does.
type untilDone struct {
	ctx context.Context
	to  io.Writer
}

func (u untilDone) Write(p []byte) (int, error) {
	if err := u.ctx.Err(); err != nil {
		return 0, err
	}
	return u.to.Write(p)
}
