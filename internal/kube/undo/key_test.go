package undo

import (
	"fmt"
	"testing"
)

func TestKeys(t *testing.T) {
	for key, want := range map[string]string{
		"/registry/pods/shop/web":                      "Pod shop/web, at home in shop, counted as Pod",
		"/registry/namespaces/shop":                    "Namespace shop, at home in shop, counted as Namespace",
		"/registry/minions/shop":                       "Node shop, at home in , counted as Node",
		"/registry/services/specs/shop/web":            "Service shop/web, at home in shop, counted as Service",
		"/registry/example.com/toys/shop/a.b":          "toys.example.com shop/a.b, at home in shop, counted as toys.example.com",
		"/registry/example.com/toys/shop":              "toys.example.com shop, at home in , counted as toys.example.com",
		"/registry/novelties/shop/a":                   "novelties shop/a, at home in shop, counted as novelties",
		"/registry/" + string(definitions) + "/a.b.io": "CustomResourceDefinition a.b.io, at home in , counted as CustomResourceDefinition",
		"/registry/pods/shop/\x1b[2J":                  `"Pod shop/\x1b[2J", at home in shop, counted as Pod`,
		"/registry/pods/shop/a/b":                      "/registry/pods/shop/a/b, at home in , counted as /registry/pods/",
		"/calico/ipam/v2/host":                         "/calico/ipam/v2/host, at home in , counted as /calico/ipam/",
		"app/a":                                        "app/a, at home in , counted as app/",
		"compact_rev_key":                              "compact_rev_key, at home in , counted as other keys",
	} {
		o := ParseKey(key)
		equal(t, fmt.Sprintf("%s, at home in %s, counted as %s", o, o.home(), o.group()), want)
	}
}

func FuzzKey(f *testing.F) {
	for _, key := range []string{"/registry/a/b/c", "/registry/a.b/c/d", "/registry/services/", "/registry/a.b//c", "/"} {
		f.Add(key)
	}
	f.Fuzz(func(t *testing.T, key string) {
		o := ParseKey(key)
		if o.group() == "" || o.Kind != "" && o.resource.key(o.Namespace, o.Name) != key {
			t.Fatalf("%q was read as %#v", key, o)
		}
	})
}

func FuzzValue(f *testing.F) {
	f.Add([]byte(withSpec("a", `{"clusterIP":"None","ports":[{"nodePort":1}]}`)))
	f.Add([]byte("k8s\x00\x12\x0e\x0a\x05\x2a\x03uid\x12\x05\x1a\x03::1"))
	f.Fuzz(func(t *testing.T, value []byte) {
		for _, r := range []resource{services, claims, volumes} {
			if got := readFields(r, value); !got.readable && (got.uid != "" || len(got.owners) > 0) {
				t.Fatalf("%q is not readable, and gave %+v", value, got)
			}
		}
	})
}
