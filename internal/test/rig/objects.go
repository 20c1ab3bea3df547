package rig

import (
	"fmt"
	"math/rand/v2"
	"strings"
)

// Objects makes n values of about size bytes, shaped and named like Kubernetes' own. Half of each
// is random, so that it compresses about as well as real ones.
func Objects(n, size int) Data {
	kinds := []string{"pods", "secrets", "configmaps", "services/endpoints", "deployments"}
	rng, data := rand.NewChaCha8([32]byte{}), Data{}
	for i := range n {
		noise := make([]byte, size/4)
		_, _ = rng.Read(noise)
		value := fmt.Sprintf(`{"apiVersion":"v1","metadata":{"name":"object-%d","namespace":"team-%d"},"data":"%x","spec":"`,
			i, i%20, noise)
		filler := strings.Repeat("containers image restartPolicy volumeMounts ", size/40)
		key := fmt.Sprintf("/registry/%s/team-%d/object-%d", kinds[i%len(kinds)], i%20, i)
		data[key] = value + filler[:min(len(filler), max(0, size-len(value)-2))] + `"}`
	}
	return data
}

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
