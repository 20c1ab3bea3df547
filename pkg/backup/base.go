package backup

import (
	"bufio"
	"cmp"
	"context"
	"encoding/json"
	"fmt"
	"io"
	"os"
	"slices"

	"github.com/etcd-pilot/etcd-pilot/internal/core/cluster"
	"github.com/etcd-pilot/etcd-pilot/internal/etcd"
	"github.com/etcd-pilot/etcd-pilot/internal/etcd/etcdv2"
	"github.com/etcd-pilot/etcd-pilot/internal/store"
)

const basesPrefix = "pilot/bases/"

// baseHeader is a base's first line. The v3 database follows, and then the v2 store to the end.
type baseHeader struct {
	Format  int   `json:"format"`
	DBBytes int64 `json:"dbBytes"`
	V2      bool  `json:"v2"`
	// Revision is the one that the generation starts at. The first release does not write it.
	Revision int64 `json:"revision,omitempty"`
}

func baseKey(token cluster.Token) store.Key { return store.Key(basesPrefix + string(token) + ".zst") }

// PutBase converts s for a target, and stores the result under the new generation's token.
func (r *Repo) PutBase(ctx context.Context, token cluster.Token, s *State, t Target, to []cluster.Recipient) (cluster.Base, error) {
	bases, err := r.store.List(ctx, basesPrefix, "", "")
	if err != nil {
		return cluster.Base{}, err
	}
	if t.Exclusive && slices.ContainsFunc(bases, func(o store.Object) bool { return o.Key == baseKey(token) }) {
		return cluster.Base{}, fmt.Errorf("a generation that the record lacks had the name %s already", token)
	}
	t.Floor = r.floorAboveBases(ctx, bases, max(t.Floor, s.revision()))
	seed, base, err := s.Seed(t)
	if err != nil {
		return cluster.Base{}, err
	}
	object, err := r.upload(ctx, baseKey(token), to, func(w io.Writer) error {
		packed := zstdWriter(w)
		counted := &countingWriter{Writer: packed}
		err := writeSeed(counted, seed, base.Revision)
		base.Bytes = counted.bytes
		return cmp.Or(err, packed.Close())
	})
	if err != nil {
		return base, err
	}
	base.SHA256 = object.sha256
	return base, object.wait()
}

// floorAboveBases raises a floor to the bases that the store still has. Their generations may have served, and been lost
// with the record before they had a backup. A base that does not tell its revision counts as one more leap.
func (r *Repo) floorAboveBases(ctx context.Context, bases []store.Object, floor int64) int64 {
	var unknown int64
	for _, o := range bases {
		var header baseHeader
		_ = r.download(ctx, o.Key, "", func(plain io.Reader) error {
			unpacked := zstdReader(plain)
			defer unpacked.Close()
			header, _ = readBaseHeader(bufio.NewReader(unpacked))
			return io.EOF // any error keeps the rest from being read
		})
		floor = max(floor, header.Revision)
		if header.Revision == 0 {
			unknown++
		}
	}
	return floor + unknown*revisionLeap
}

func readBaseHeader(in *bufio.Reader) (header baseHeader, err error) {
	line, err := in.ReadSlice('\n')
	err = cmp.Or(err, json.Unmarshal(line, &header))
	if header.Format > format {
		return baseHeader{}, newer("the base", header.Format)
	}
	return header, err
}

func writeSeed(w io.Writer, seed etcd.Seed, revision int64) error {
	header, db := baseHeader{Format: format, V2: seed.V2 != nil, Revision: revision}, io.MultiReader()
	if seed.DB != "" {
		f, err := os.Open(seed.DB)
		if err != nil {
			return err
		}
		defer f.Close()
		info, err := f.Stat()
		if err != nil {
			return err
		}
		header.DBBytes, db = info.Size(), f
	}
	if err := json.NewEncoder(w).Encode(header); err != nil {
		return err
	}
	if _, err := io.Copy(w, db); err != nil || seed.V2 == nil {
		return err
	}
	return seed.V2.Encode(w)
}

// UseBase fetches a generation's base, verifies its checksum, and passes it to use.
// The seed's files are removed when use returns.
func (r *Repo) UseBase(ctx context.Context, token cluster.Token, base cluster.Base, use func(etcd.Seed) error) error {
	if err := r.checkRoom(2 * base.Bytes); err != nil {
		return err
	}
	f, err := os.CreateTemp(r.scratch, "base")
	if err != nil {
		return err
	}
	defer os.Remove(f.Name())
	defer f.Close()
	seed := etcd.Seed{Disposable: true}
	err = r.download(ctx, baseKey(token), base.SHA256, func(plain io.Reader) error {
		unpacked := zstdReader(plain)
		defer unpacked.Close()
		in := bufio.NewReaderSize(io.LimitReader(unpacked, base.Bytes), 256<<10)
		header, err := readBaseHeader(in)
		if err == nil && header.DBBytes > 0 {
			seed.DB = f.Name()
			_, err = io.CopyN(f, in, header.DBBytes)
		}
		if err == nil && header.V2 {
			seed.V2, err = etcdv2.Decode(in)
		}
		return err
	})
	if err != nil {
		return err
	}
	return use(seed)
}
