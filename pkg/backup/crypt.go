package backup

import (
	"bufio"
	"cmp"
	"context"
	"crypto/sha256"
	"encoding/hex"
	"errors"
	"fmt"
	"hash"
	"io"
	"os"
	"strings"

	"filippo.io/age"

	"github.com/etcd-pilot/etcd-pilot/internal/cluster"
	"github.com/etcd-pilot/etcd-pilot/internal/store"
	"github.com/etcd-pilot/etcd-pilot/internal/text"
)

const (
	ageMagic         = "age-encryption.org/"
	maxIdentityBytes = 1 << 20
)

func readIdentities(path string) ([]age.Identity, error) {
	if path == "" {
		return nil, nil
	}
	f, err := os.Open(path)
	if err != nil {
		if strings.Contains(strings.ToUpper(path), "AGE-SECRET-KEY") {
			return nil, errors.New("--age-identity takes the path of a file, not the key itself")
		}
		return nil, fmt.Errorf("read the age identity: %w", err)
	}
	defer f.Close()
	raw, err := io.ReadAll(io.LimitReader(f, maxIdentityBytes+1))
	if err != nil {
		return nil, fmt.Errorf("read the age identity: %w", err)
	}
	var clean strings.Builder
	for line := range strings.Lines(text.Decode(raw)) {
		clean.WriteString(strings.TrimSpace(line) + "\n")
	}
	identities, err := age.ParseIdentities(strings.NewReader(clean.String()))
	if err != nil || len(raw) > maxIdentityBytes { // the parser's own words may quote the key
		return nil, fmt.Errorf(`%s is not an age identity of at most 1 MiB: give a file as "age-keygen" writes it`, path)
	}
	return identities, nil
}

// Recipients are the public halves of the keys that r can decrypt with.
func (r *Repo) Recipients() (public []cluster.Recipient) {
	for _, identity := range r.identities {
		switch identity := identity.(type) {
		case *age.X25519Identity:
			public = append(public, cluster.Recipient(identity.Recipient().String()))
		case *age.HybridIdentity:
			public = append(public, cluster.Recipient(identity.Recipient().String()))
		}
	}
	return public
}

// stored is an object as it lies in the store.
type stored struct {
	sha256 string
	bytes  int64
}

// meter sums up what passes through it.
type meter struct {
	hash.Hash
	bytes int64
}

func (m *meter) Write(p []byte) (int, error) {
	m.bytes += int64(len(p))
	return m.Hash.Write(p)
}

func (m *meter) result() stored { return stored{hex.EncodeToString(m.Sum(nil)), m.bytes} }

// upload streams what fill writes to a key, encrypted if there are recipients.
func (r *Repo) upload(ctx context.Context, key store.Key, to []cluster.Recipient, fill func(io.Writer) error) (stored, error) {
	pr, pw := io.Pipe()
	sum, filled := &meter{Hash: sha256.New()}, make(chan error, 1)
	go func() {
		w := bufio.NewWriterSize(io.MultiWriter(sum, pw), 256<<10)
		err := encrypt(w, to, fill)
		if err == nil {
			err = w.Flush()
		}
		pw.CloseWithError(err)
		filled <- err
	}()
	err := r.store.Upload(ctx, key, pr)
	pr.CloseWithError(err)
	return sum.result(), cmp.Or(<-filled, err)
}

func encrypt(w io.Writer, to []cluster.Recipient, fill func(io.Writer) error) error {
	if len(to) == 0 {
		return fill(w)
	}
	var lines strings.Builder
	for _, recipient := range to {
		lines.WriteString(string(recipient) + "\n")
	}
	recipients, err := age.ParseRecipients(strings.NewReader(lines.String()))
	if err != nil {
		return err
	}
	sealed, err := age.Encrypt(w, recipients...)
	if err != nil {
		return err
	}
	if err := fill(sealed); err != nil {
		return err
	}
	return sealed.Close()
}

// source remembers a failure of the store, which every decoder above it would report as bad data.
type source struct {
	io.Reader
	err error
}

func (s *source) Read(p []byte) (int, error) {
	n, err := s.Reader.Read(p)
	if err != nil && err != io.EOF {
		s.err = err
	}
	return n, err
}

// download hands use the plain content of a key, and then checks the stored bytes against a
// checksum, if one is given. A fault in the data comes back as ErrUnusable; one of the store or the disk does not.
func (r *Repo) download(ctx context.Context, key store.Key, want string, use func(io.Reader) error) error {
	body, err := r.store.Download(ctx, key)
	if errors.Is(err, store.ErrNotFound) {
		return unusable{fmt.Errorf("%s is missing", key)}
	} else if err != nil {
		return err
	}
	defer body.Close()
	from, sum := &source{Reader: body}, &meter{Hash: sha256.New()}
	in := bufio.NewReaderSize(io.TeeReader(from, sum), 256<<10)
	plain, err := r.decrypt(in)
	if err == nil {
		err = use(plain)
	}
	if err == nil {
		_, _ = io.Copy(io.Discard, in)
		if want != "" && sum.result().sha256 != want {
			err = errors.New("it does not match its SHA-256")
		}
	}
	_, onDisk := errors.AsType[*os.PathError](err)
	switch {
	case from.err != nil:
		return from.err
	case err == nil, onDisk, errors.Is(err, ErrNoRoom), errors.Is(err, ErrUnusable):
		return err
	case errors.Is(err, ErrNoKey):
		return fmt.Errorf("cannot read %s: %w", key, err)
	default:
		return unusable{fmt.Errorf("%s is damaged: %w", key, err)}
	}
}

func (r *Repo) decrypt(in *bufio.Reader) (io.Reader, error) {
	if head, _ := in.Peek(len(ageMagic)); string(head) != ageMagic {
		return in, nil
	}
	if len(r.identities) == 0 {
		return nil, ErrNoKey
	}
	plain, err := age.Decrypt(in, r.identities...)
	if _, wrongKey := errors.AsType[*age.NoIdentityMatchError](err); wrongKey {
		return nil, ErrNoKey
	}
	return plain, err
}
