package etcdv2

import (
	"fmt"
	"math/rand/v2"
	"os"
	"strings"
	"testing"

	"github.com/etcd-pilot/etcd-pilot/internal/test/testenv"
)

func TestValuesComeBackAlsoAfterTheDiskFills(t *testing.T) {
	v, rng, kept := newValueFile(t.TempDir()), rand.New(rand.NewPCG(1, 0)), map[string]value{}
	for i := range 1000 {
		if i == 500 { // from now on writes fail, and reads do not
			readOnly, err := os.Open(fmt.Sprintf("/proc/self/fd/%d", v.file.Fd()))
			testenv.Must(t, err)
			v.file = readOnly
		}
		text := strings.Repeat(fmt.Sprint(i, " "), rng.IntN(1000))
		kept[text] = storeValue(v, text)
	}
	for text, value := range kept {
		if value.String() != text || !v.full || v.written == 0 {
			t.Fatalf("%.20q comes back as %.20q; %d bytes were written", text, value, v.written)
		}
	}
}
