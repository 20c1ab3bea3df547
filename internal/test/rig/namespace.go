package rig

import (
	"context"
	"fmt"
	"maps"
	"math/rand/v2"
	"slices"

	clientv3 "go.etcd.io/etcd/client/v3"
)

// Namespace makes a Namespace with n objects of about size bytes. Of each ten, one is a Deployment, which owns a
// ReplicaSet, which owns three Pods; two are ConfigMaps, and three are Secrets that look encrypted.
func Namespace(name string, n, size int) Data {
	object := func(uid, owner, content string) string {
		return fmt.Sprintf(`{"metadata":{"uid":"%s-%s","ownerReferences":[%s]},"data":%q}`, name, uid, owner, content)
	}
	rng, data := rand.NewChaCha8([32]byte{1}), Data{"/registry/namespaces/" + name: object("namespace", "", "")}
	for i := range n {
		noise := make([]byte, size/2)
		_, _ = rng.Read(noise)
		resource, owner, first := "configmaps", "", i-i%10
		switch i % 10 {
		case 0:
			resource = "deployments"
		case 1:
			resource, owner = "replicasets", fmt.Sprintf(`{"kind":"Deployment","name":"app-%d","uid":"%s-%[1]d"}`, first, name)
		case 2, 3, 4:
			resource, owner = "pods", fmt.Sprintf(`{"kind":"ReplicaSet","name":"app-%d","uid":"%s-%[1]d"}`, first+1, name)
		case 5, 6, 7:
			resource = "secrets"
		}
		value := object(fmt.Sprint(i), owner, fmt.Sprintf("%x", noise))
		if resource == "secrets" {
			value = fmt.Sprintf("k8s:enc:aesgcm:v1:key1:%x", noise)
		}
		data[fmt.Sprintf("/registry/%s/%s/app-%d", resource, name, i)] = value
	}
	return data
}

// Delete removes the keys of data from the v3 keyspace.
func (c *Cluster) Delete(ctx context.Context, data Data) error {
	client, err := c.V3()
	if err != nil {
		return err
	}
	defer client.Close()
	for batch := range slices.Chunk(slices.Sorted(maps.Keys(data)), 100) {
		var ops []clientv3.Op
		for _, key := range batch {
			ops = append(ops, clientv3.OpDelete(key))
		}
		err := retryTimeouts(ctx, func(ctx context.Context) error {
			_, err := client.Txn(ctx).Then(ops...).Commit()
			return err
		})
		if err != nil {
			return err
		}
	}
	return nil
}
