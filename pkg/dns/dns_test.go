package dns

import (
	"fmt"
	"maps"
	"net/http"
	"net/netip"
	"os"
	"path/filepath"
	"strings"
	"sync"
	"sync/atomic"
	"testing"

	"github.com/aws/aws-sdk-go-v2/service/route53/types"

	"github.com/etcd-pilot/etcd-pilot/internal/test/testenv"
)

var (
	must  = testenv.Must
	ip    = netip.MustParseAddr
	table = Table{"a.test": ip("10.0.0.1")}
)

const (
	begin = "# Begin host entries managed by etcd-pilot[main] - do not edit\n"
	end   = "# End host entries managed by etcd-pilot[main]\n"
	block = begin + "10.0.0.1\ta.test\n" + end
	kops  = "# Begin host entries managed by kops - do not edit\n10.9.9.9 x A.test\n# End host entries managed by kops\n"
	local = "127.0.0.1  localhost \r\n"
)

func TestMerge(t *testing.T) {
	for name, c := range map[string]struct {
		old, want string
		conflicts int
	}{
		"empty":              {"", block, 0},
		"no final newline":   {"::1 x", "::1 x\n" + block, 0},
		"stays in its place": {local + begin + "1.1.1.1 a.test\n" + end + "\xff junk", local + block + "\xff junk", 0},
		"saved on Windows":   {byteOrderMark + strings.ReplaceAll(block, "\n", " \r\n") + local, byteOrderMark + block + local, 0},
		"twice":              {block + local + block, block + local, 0},
		"begin without end":  {begin + local + block, local + block, 0},
		"end without begin":  {local + end, local + block, 0},
		"around another's":   {begin + kops + end, block + kops, 1},
		"an older block":     {local + kops + block, local + block + kops, 1},
		"a comment":          {"# 1.1.1.1 a.test\n", "# 1.1.1.1 a.test\n" + block, 0},
	} {
		got, conflicts := HostsFile{Owner: "main"}.merge(c.old, table)
		if got != c.want || len(conflicts) != c.conflicts {
			t.Errorf("%s: got %q and %v, want %q", name, got, conflicts, c.want)
		}
	}
}

func FuzzMerge(f *testing.F) {
	f.Add(local + kops + block)
	f.Add(begin + begin + "x")
	f.Fuzz(func(t *testing.T, old string) {
		h := HostsFile{Owner: "main"}
		once, _ := h.merge(old, table)
		if twice, _ := h.merge(once, table); twice != once || strings.Count(once, block) != 1 {
			t.Fatalf("once %q, twice %q", once, twice)
		}
		if rest := strings.Replace(once, block, "", 1); !strings.Contains(old, "etcd-pilot") && rest != old && rest != old+"\n" {
			t.Fatalf("foreign lines changed from %q to %q", old, rest)
		}
	})
}

func TestTwoAgentsShareAFile(t *testing.T) {
	path := filepath.Join(t.TempDir(), "hosts")
	must(t, os.WriteFile(path, []byte(local), 0o644))
	mounted := path + ".link" // like a bind mount, it follows the inode and not the name
	must(t, os.Link(path, mounted))
	var writers, reader sync.WaitGroup
	var done atomic.Bool
	reader.Go(func() {
		for !done.Load() {
			if seen, _ := os.ReadFile(mounted); !strings.HasPrefix(string(seen), local) {
				t.Errorf("a reader saw %q", seen)
				return
			}
		}
	})
	for owner, path := range map[string]string{"main": path, "events": mounted} {
		writers.Go(func() {
			for i := range 500 {
				if _, err := (HostsFile{path, owner}).Sync(t.Context(),
					Table{Host(owner): netip.AddrFrom4([4]byte{10, 0, 0, byte(i)})}); err != nil {
					t.Error(err)
				}
			}
		})
	}
	writers.Wait()
	done.Store(true)
	reader.Wait()
	got, _ := os.ReadFile(mounted)
	if lines := strings.Count(string(got), "\n"); lines != 7 || strings.Count(string(got), "10.0.0.243\t") != 2 {
		t.Fatalf("the file ends as %q", got)
	}
}

func TestTextStaysText(t *testing.T) {
	path := filepath.Join(t.TempDir(), "hosts")
	for _, c := range []struct {
		old, owner string
		host       Host
	}{{local, "main", "a\n1.1.1.1 b"}, {local, "main", "a b"}, {local, "x\n1.1.1.1 b", "a"}, {"\xff\xfe1\x00", "main", "a"}} {
		must(t, os.WriteFile(path, []byte(c.old), 0o644))
		_, err := HostsFile{path, c.owner}.Sync(t.Context(), Table{c.host: ip("10.0.0.1")})
		if got, _ := os.ReadFile(path); err == nil || string(got) != c.old {
			t.Errorf("%+v: error %v, file %q", c, err, got)
		}
	}
}

func TestZone(t *testing.T) {
	moto := testenv.Moto(t, "example.test")
	moto.Setenv(t)
	moto.Set("a.example.test", types.RRTypeA, "203.0.113.123")
	moto.Set("a.example.test", types.RRTypeAaaa, "fd00:dead:add::")
	moto.Set("a.example.test", types.RRTypeTxt, `"mine"`)
	moto.Set("b.example.test", types.RRTypeA, "10.9.9.9")
	moto.Set("c.example.test", types.RRTypeCname, "elsewhere.test")
	moto.Set("gone.example.test", types.RRTypeA, "10.0.0.7")
	moto.Set("reused.example.test", types.RRTypeA, "10.5.5.5")
	zone, err := OpenZone(t.Context(), "/hostedzone/"+moto.ID)
	must(t, err)
	present := Table{"a.example.test": ip("10.0.0.1"), "b.example.test": ip("10.0.0.2"), "c.example.test": ip("10.0.0.3"),
		"d.example.test": ip("fd00::4")}
	departed := Table{"gone.example.test": ip("10.0.0.7"), "reused.example.test": ip("10.0.0.8")}

	var requests atomic.Int32
	moto.Intercept(func(w http.ResponseWriter, r *http.Request, next http.Handler) {
		if requests.Add(1)%2 == 0 {
			next.ServeHTTP(w, r)
			return
		}
		w.WriteHeader(http.StatusBadRequest)
		fmt.Fprint(w, "<ErrorResponse><Error><Code>Throttling</Code></Error></ErrorResponse>")
	})
	for _, changes := range []bool{true, false} {
		result, err := zone.Sync(t.Context(), present, departed)
		if err != nil || result.Changed != changes || len(result.Conflicts) != 1 {
			t.Fatalf("got %+v, %v", result, err)
		}
	}
	want := map[string]string{
		"A a.example.test": "10.0.0.1", "TXT a.example.test": `"mine"`, "A b.example.test": "10.0.0.2",
		"CNAME c.example.test": "elsewhere.test", "AAAA d.example.test": "fd00::4", "A reused.example.test": "10.5.5.5",
	}
	if got := moto.Records(); !maps.Equal(got, want) {
		t.Fatalf("got %v, want %v", got, want)
	}
}

func TestRoute53sOwnWordsAreKeptWithoutSecrets(t *testing.T) {
	server := testenv.S3(t) // only its front, where every request is answered below
	server.Setenv(t)
	t.Setenv("AWS_ENDPOINT_URL_ROUTE_53", server.URL)
	zone, err := OpenZone(t.Context(), "Z1")
	must(t, err)
	refusal := func(code, message string) string {
		return "<ErrorResponse><Error><Code>" + code + "</Code><Message>" + message + "</Message></Error>" +
			"<RequestId>r-1</RequestId></ErrorResponse>"
	}
	const denied = "User: arn:aws:sts::123456789012:assumed-role/masters/i-0a is not authorized to perform: route53:Change"
	token := strings.Repeat("c2VjcmV0+/", 30)
	for want, reply := range map[string]string{
		"AccessDenied: " + denied:                    refusal("AccessDenied", denied),
		"InvalidInput: key (hidden), token (hidden)": refusal("InvalidInput", "key AKIAAAAABBBBCCCCDDDD,\ntoken "+token),
		"SignatureDoesNotMatch: check the AWS credentials and this machine's clock": refusal("SignatureDoesNotMatch",
			"The string should have been x-amz-security-token:short"),
		"InvalidChangeBatch: a.test. is not permitted in zone b.test.; second": "<InvalidChangeBatch><Messages>" +
			"<Message>a.test. is not permitted in zone b.test.</Message><Message>second</Message></Messages></InvalidChangeBatch>",
	} {
		server.Intercept(func(w http.ResponseWriter, r *http.Request, _ http.Handler) {
			if r.Method == http.MethodGet {
				fmt.Fprint(w, "<ListResourceRecordSetsResponse/>")
				return
			}
			w.WriteHeader(http.StatusBadRequest)
			fmt.Fprint(w, reply)
		})
		_, err := zone.Sync(t.Context(), Table{"a.test": ip("10.0.0.1")}, nil)
		want = "update Route53 zone Z1: HTTP 400 " + want
		if fmt.Sprint(err) != want {
			t.Errorf("got  %v\nwant %s", err, want)
		}
	}
}

func TestOnlyTheManagersBlockForTheseNamesIsInherited(t *testing.T) {
	block := func(owner, host string) string {
		return "# Begin host entries managed by " + owner + " - do not edit\n10.0.0.1\t" + host + "\n" +
			"# End host entries managed by " + owner + "\n"
	}
	others := "127.0.0.1 localhost\n" + block("kops", "a.test") +
		block("etcd-manager[etcd-events]", "events.test") + block("etcd-manager[nameless]", "")
	h := HostsFile{Path: filepath.Join(t.TempDir(), "hosts"), Owner: "main"}
	testenv.Must(t, os.WriteFile(h.Path, []byte(block("etcd-manager[etcd]", "a.test")+others), 0o644))
	addr, _ := h.Lookup("a.test")
	_, err := h.Inherit(t.Context(), Table{"a.test": addr})
	if got, _ := os.ReadFile(h.Path); err != nil || string(got) != others+block("etcd-pilot[main]", "a.test") {
		t.Errorf("%v:\n%s", err, got)
	}
}

func TestARecordOfTheOtherFamilyIsReported(t *testing.T) {
	moto := testenv.Moto(t, "example.test")
	moto.Setenv(t)
	moto.Set("a.example.test", types.RRTypeA, "10.0.0.1")
	moto.Set("b.example.test", types.RRTypeAaaa, "fd00::2")
	zone, err := OpenZone(t.Context(), moto.ID)
	must(t, err)
	result, err := zone.Sync(t.Context(), Table{"a.example.test": ip("fd00::1"), "b.example.test": ip("10.0.0.2")}, nil)
	if err != nil || len(result.Conflicts) != 2 || !strings.Contains(result.Conflicts[0], "an A record") ||
		!strings.Contains(result.Conflicts[1], "an AAAA record") {
		t.Fatalf("got %+v, %v", result, err)
	}
	if got := moto.Records(); len(got) != 4 {
		t.Fatalf("the zone holds %v", got)
	}
}
