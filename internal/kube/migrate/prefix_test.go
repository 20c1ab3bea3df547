package migrate

import (
	"context"
	"fmt"
	"maps"
	"os"
	"strings"
	"testing"

	clientv3 "go.etcd.io/etcd/client/v3"

	"github.com/etcd-pilot/etcd-pilot/internal/etcd"
	"github.com/etcd-pilot/etcd-pilot/internal/etcd/etcdv2"
	"github.com/etcd-pilot/etcd-pilot/internal/test/etcdtest"
)

func moving(t *testing.T, between *func()) Prefix {
	return Prefix{Member: member(t, between, "/p/a", "0"), Path: "/p", Move: true}
}

// moves asks as an operator does, and compares all of v3.
func moves(t *testing.T, p Prefix, want map[string]string) {
	t.Helper()
	must(t, p.Check(t.Context()))
	_, err := p.Release(t.Context())
	must(t, err)
	if got := values(t, p.Member, "/"); !maps.Equal(got, want) {
		t.Fatalf("v3 holds %v, want %v", got, want)
	}
}

func TestAMoveThatAWriterStoppedCanBeAskedAgain(t *testing.T) {
	// A write before each listing follows a finished move; one after it overtakes the copy.
	for _, when := range []string{"before", "after"} {
		t.Run(when, func(t *testing.T) {
			p, writes := moving(t, new(func())), 0
			busy := p
			busy.V2 = func(ctx context.Context) (*etcdv2.Keyspace, error) {
				writes++
				write := func() { must(t, p.Client.PutV2(ctx, "/p/a", fmt.Sprint(writes), false, 0)) }
				if when == "before" {
					write()
				} else {
					defer write()
				}
				return p.V2(ctx)
			}
			_, err := busy.Release(t.Context())
			refused(t, err, "ask again")
			moves(t, p, map[string]string{"/p/a": fmt.Sprint(writes)})
		})
	}
}

func TestTheWholeKeyspaceIsNeverDropped(t *testing.T) {
	p := moving(t, new(func()))
	for _, path := range []string{"", "/"} {
		all := Prefix{Member: p.Member, Path: path}
		refused(t, all.Check(t.Context()), "no prefix")
		_, err := all.Release(t.Context())
		refused(t, err, "no prefix")
	}
	moves(t, p, map[string]string{"/p/a": "0"})
}

func TestTheLastRoundCounts(t *testing.T) {
	var between, write func()
	p, writes := moving(t, &between), 0
	write = func() {
		if writes++; writes < 4 {
			between = write
		}
		must(t, p.Client.PutV2(t.Context(), "/p/a", fmt.Sprint(writes), false, 0))
	}
	between = write
	_, err := p.Release(t.Context())
	if got := values(t, p.Member, "/"); err != nil || got["/p/a"] != "4" {
		t.Fatalf("got %v, and v3 holds %v", err, got)
	}
}

// interrupted is a move that has copied its key, and not deleted it.
func interrupted(t *testing.T, between *func()) Prefix {
	p := moving(t, between)
	first := p
	first.Member = withoutV2(t, p.Member)
	if _, err := first.Release(t.Context()); err == nil || values(t, p.Member, "/p")["/p/a"] != "0" {
		t.Fatalf("got %v, and no copy", err)
	}
	return p
}

func TestAnotherLeaderCarriesAMoveOn(t *testing.T) {
	t.Run("over its own copy", func(t *testing.T) {
		p := interrupted(t, new(func()))
		must(t, p.Client.PutV2(t.Context(), "/p/a", "1", false, 0))
		moves(t, p, map[string]string{"/p/a": "1"})
	})
	t.Run("but not over a client's", func(t *testing.T) {
		p := interrupted(t, new(func()))
		_, err := p.Client.V3.Put(t.Context(), "/p/a", "theirs")
		must(t, err)
		refused(t, p.Check(t.Context()), "different values")
	})
	t.Run("while the first one's delete lands late", func(t *testing.T) {
		var between func()
		p := interrupted(t, &between)
		between = func() { must(t, p.Client.DeleteV2(t.Context(), "/p/a", false)) }
		_, err := p.Release(t.Context())
		if got := values(t, p.Member, "/"); err != nil || len(got) != 1 || got["/p/a"] != "0" {
			t.Fatalf("got %v, and v3 holds %v", err, got)
		}
	})
}

func TestAClientsKeyStaysItsOwnThoughV2HadTheSame(t *testing.T) {
	var between func()
	p := moving(t, &between)
	_, err := p.Client.V3.Put(t.Context(), "/p/a", "0")
	must(t, err)
	between = func() { must(t, p.Client.PutV2(t.Context(), "/p/a", "1", false, 0)) }
	_, err = p.Release(t.Context())
	refused(t, err, "different values")
	if got := values(t, p.Member, "/"); len(got) != 1 || got["/p/a"] != "0" {
		t.Fatalf("v3 holds %v", got)
	}
}

func TestAKeyDeletedDuringAMoveIsNotInV3(t *testing.T) {
	for _, then := range []string{"", "/p/a/b", "/p"} {
		var between func()
		p, want := moving(t, &between), map[string]string{}
		between = func() {
			if must(t, p.Client.DeleteV2(t.Context(), "/p", true)); then != "" {
				want[then] = "new"
				must(t, p.Client.PutV2(t.Context(), then, "new", false, 0))
			}
		}
		_, err := p.Release(t.Context())
		if got := values(t, p.Member, "/"); err != nil || !maps.Equal(got, want) {
			t.Errorf("followed by %q: got %v, and v3 holds %v", then, err, got)
		}
	}
}

func TestReceiptsOfEachFormat(t *testing.T) {
	p := moving(t, new(func()))
	first, err := os.ReadFile("testdata/receipt-1.json")
	must(t, err)
	copied := func(receipt string) {
		_, err := p.commit(t.Context(), nil, clientv3.OpPut("/p/a", "older"), clientv3.OpPut("/etcd-pilot/v2-move/p/a/", receipt))
		must(t, err)
	}
	copied(`{"format":2}`)
	refused(t, p.Check(t.Context()), "newer format")
	copied(string(first))
	moves(t, p, map[string]string{"/p/a": "0"})
}

func TestTheLargestKeyThatIsAdmittedMoves(t *testing.T) {
	for _, version := range []string{"3.1.12", "3.5.36"} {
		p := Prefix{Member: on(etcdtest.Start(t, version, etcd.Seed{}), new(func())), Path: "/p", Move: true}
		key := "/p/" + strings.Repeat("k", 1000)
		value := strings.Repeat("v", int(p.Limits.RequestBytes)-256-3*len(key))
		must(t, p.Client.PutV2(t.Context(), key, value+"v", false, 1000))
		refused(t, p.Check(t.Context()), "shrink")
		must(t, p.Client.PutV2(t.Context(), key, value, false, 1000))
		moves(t, p, map[string]string{key: value})
	}
}
