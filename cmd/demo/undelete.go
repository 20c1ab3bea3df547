package main

import (
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/etcd-pilot/etcd-pilot/internal/core/cluster"
	"github.com/etcd-pilot/etcd-pilot/internal/support/pause"
	"github.com/etcd-pilot/etcd-pilot/internal/test/rig"
)

func undelete(ctx context.Context, c *rig.Cluster) error {
	heading("Someone deletes the namespace shop, while a writer goes on")
	shop := rig.Namespace("shop", 400, 2000)
	if err := c.Load(ctx, cluster.V3, shop); err != nil {
		return err
	}
	if err := awaitLog(ctx, c, "/registry/secrets/shop/"); err != nil {
		return err
	}
	before := time.Now()
	writer, err := c.Write(cluster.V3, 5*time.Second)
	if err != nil {
		return err
	}
	defer writer.Stop()
	if err := c.Delete(ctx, shop); err != nil {
		return err
	}
	if err := awaitLog(ctx, c, "/registry/secrets/shop/", "--deletes"); err != nil {
		return err
	}
	if err := show(ctx, c, "log", "--since", "1h", "--deletes"); err != nil {
		return err
	}
	if err := show(ctx, c, "undelete", "--namespace", "shop", "--to-time", cluster.FineStamp(before), "--yes"); err != nil {
		return err
	}
	writes := writer.Stop()
	got, err := c.Read(ctx, cluster.V3)
	if err != nil {
		return err
	}
	if lost := got.Missing(shop, writes.Acknowledged); len(lost) > 0 {
		return fmt.Errorf("%d keys are missing after the undelete, the first being %s", len(lost), lost[0])
	}
	fmt.Printf("\nall %d keys are back as they were; of the writer's requests meanwhile, %d are there and %d failed\n",
		len(shop), len(writes.Acknowledged), writes.Failed)
	return nil
}

// awaitLog returns once the journal in the store has a change under a prefix.
func awaitLog(ctx context.Context, c *rig.Cluster, prefix string, flags ...string) error {
	for deadline := time.Now().Add(time.Minute); time.Now().Before(deadline) && pause.For(ctx, 500*time.Millisecond); {
		lines, err := c.Run(append([]string{"log", "--prefix", prefix}, flags...)...)
		if err != nil || lines != "" {
			return err
		}
	}
	return errors.New("the journal has not reached the store")
}
