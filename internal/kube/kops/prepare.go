package kops

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"log/slog"
	"os"
	"path/filepath"
	"strings"
	"time"

	"github.com/etcd-pilot/etcd-pilot/internal/core/cluster"
	"github.com/etcd-pilot/etcd-pilot/internal/kube/adopt"
	"github.com/etcd-pilot/etcd-pilot/internal/store"
	"github.com/etcd-pilot/etcd-pilot/internal/store/control"
	"github.com/etcd-pilot/etcd-pilot/internal/support/amazon"
	"github.com/etcd-pilot/etcd-pilot/internal/support/disk"
)

// storeWait is how long a start is held up for the store.
const storeWait = 10 * time.Second

// agentState is in the data directory once an agent has run there.
const agentState = "pilot.json"

// Prepare mounts the member's volume, passes kops' settings on to the store, and sets the variables that the agent needs in
// this process. It returns the agent's flags.
func (o *Options) Prepare(ctx context.Context, log *slog.Logger) ([]string, error) {
	env := environmentOf(os.Environ())
	settings, settingsErr := o.settings(env)
	_, flagsErr := o.agentFlags(member{}, env)
	if err := cmp.Or(settingsErr, flagsErr); err != nil { // Refuse bad options before a volume is claimed.
		return nil, err
	}
	m, region, err := o.findMember(ctx, log)
	if err != nil {
		return nil, err
	}
	ctx, cancel := context.WithTimeout(ctx, storeWait)
	defer cancel()
	if err := o.locateStore(ctx, env, cmp.Or(env["AWS_REGION"], region), m.dataDir); err != nil {
		return nil, err
	}
	// A new agent must not start without kops' settings, or it would prune backups by another retention. An agent that
	// has run before has them in its record.
	if err := o.informStore(ctx, settings, m.dataDir, log); err != nil {
		if _, statErr := os.Stat(filepath.Join(m.dataDir, agentState)); statErr != nil {
			return nil, err
		}
		log.Warn("the settings from kops are passed on when this pod next starts: " + err.Error())
	}
	return o.agentFlags(m, env)
}

// findMember also returns the master's AWS region, if it has one.
func (o *Options) findMember(ctx context.Context, log *slog.Logger) (m member, region string, err error) {
	switch o.provider {
	case onAWS:
		return o.mountEBS(ctx, log)
	case external:
		m, err = findDirectory(o.root().Path(disksDir), o.volumes.Tags[0])
		m.address = o.address
	case noProvider:
		m, err = member{dataDir: o.dataDir, address: cmp.Or(o.address, "127.0.0.1")}, disk.MkdirAll(o.dataDir)
	}
	if err == nil && o.static != nil {
		o.placeStatically(ctx, &m, log)
	}
	return m, "", err
}

// locateStore sets the AWS SDK's variables for a store in S3.
func (o *Options) locateStore(ctx context.Context, env environment, near, dataDir string) error {
	path, isS3 := strings.CutPrefix(o.store, "s3://")
	if sdk := env.forS3(); sdk != nil || !isS3 {
		return sdk.export()
	}
	bucket, _, _ := strings.Cut(path, "/")
	region, err := bucketRegion(ctx, bucket, cmp.Or(near, amazon.DefaultRegion), dataDir)
	if err != nil {
		return err
	}
	return os.Setenv("AWS_REGION", region)
}

// informStore writes kops' settings to the store and, on bare metal, the spec from the static configuration.
func (o *Options) informStore(ctx context.Context, settings []string, dataDir string, log *slog.Logger) error {
	s, err := store.Open(ctx, o.storeURL())
	if err != nil {
		return err
	}
	if err := store.MakeRoot(s); err != nil {
		return err
	}
	switch leftOut, err := control.SupplySettings(ctx, s, "kops", settings); {
	case errors.Is(err, control.ErrSettingsInvalid): // the agent keeps its last settings, or stores and removes nothing
		log.Warn("the settings from kops are not passed on: " + err.Error())
	case err != nil:
		return err
	case len(leftOut) > 0:
		log.Info("control/settings.yaml overrides these settings from kops: " + cluster.List(leftOut))
	}
	switch {
	case o.static == nil:
		return nil
	case mayHoldCluster(dataDir):
		return s.Put(ctx, control.SpecKey, control.EncodeSpec(o.static.spec))
	}
	log.Warn(fmt.Sprintf("%s is empty, so no cluster is created: mount its disk or, for a new cluster, "+
		"create the file %s in it and restart this pod", dataDir, adopt.NewClusterFile))
	return nil
}
