package backup

import (
	"bufio"
	"errors"
	"fmt"
	"io"
	"os"
	"strings"

	"filippo.io/age"

	"github.com/etcd-pilot/etcd-pilot/internal/core/cluster"
	"github.com/etcd-pilot/etcd-pilot/internal/support/text"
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
	if err != nil || len(raw) > maxIdentityBytes { // the parser's message is left out, because it may quote the key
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
