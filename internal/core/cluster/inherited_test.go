package cluster

import (
	"fmt"
	"net/netip"
	"testing"
)

func TestWhatAMasterInherits(t *testing.T) {
	at := netip.MustParseAddr
	member := func(address string, urls ...string) Inherited {
		in := Inherited{
			Address: at(address), Hosts: []string{address, "etcd.svc"},
			Flags: []Flag{{"listen-metrics-urls", "http://" + address + ":2381"}},
		}
		for _, url := range urls {
			e, _ := ParseEndpoint(url)
			in.Listen = append(in.Listen, e)
		}
		return in
	}
	all := Inheritance{
		"a": member("10.0.0.1", "http://10.0.0.1:4001", "https://10.1.0.1:2379", "https://localhost:2379"), "b": member("10.0.0.2"),
	}
	before := fmt.Sprint(all)
	for _, c := range []struct{ name, address, want string }{
		{"a", "10.0.0.9", "true [http://10.0.0.9:4001 https://10.1.0.1:2379 https://127.0.0.1:2379] [10.0.0.1 etcd.svc] http://10.0.0.9:2381"},
		{"renamed", "10.0.0.2", "true [] [10.0.0.2 etcd.svc] http://10.0.0.2:2381"},
		{"new", "fd00::9", "false [http://[fd00::9]:4001 https://127.0.0.1:2379] [10.0.0.1 10.0.0.2 etcd.svc] http://[fd00::9]:2381"},
	} {
		in, own := all.For(Name(c.name), at(c.address))
		in = in.MovedTo(at(c.address))
		if got := fmt.Sprintf("%t %v %v %s", own, in.Listen, in.Hosts, in.Flags[0].Value); got != c.want {
			t.Errorf("%s inherits %s, want %s", c.name, got, c.want)
		}
	}
	if fmt.Sprint(all) != before {
		t.Error("the record was changed in place")
	}
}

func FuzzEndpoint(f *testing.F) {
	for url, ok := range map[string]bool{
		"https://localhost:2379/": true, "http://[::]:1": true, "http://a-name:2379": false,
		"unix://a:1": false, "http://127.0.0.1": false, "http://127.0.0.1:0": false,
	} {
		if _, err := ParseEndpoint(url); (err == nil) != ok {
			f.Errorf("%q gave %v", url, err)
		}
		f.Add(url)
	}
	f.Fuzz(func(t *testing.T, url string) {
		if e, err := ParseEndpoint(url); err == nil {
			if again, err := ParseEndpoint(e.String()); err != nil || again != e {
				t.Fatalf("%q is written as %s, and read back as %v, %v", url, e, again, err)
			}
		}
	})
}
