package etcdv2

import (
	"fmt"
	"os"
)

// value is a key's content: in memory, or at a place in its keyspace's vault.
type value struct {
	text  string
	vault *vault
	at    int64
	size  int
}

// vault keeps long values in a file without a name, so that the memory that a keyspace takes grows
// only with its number of keys. The file goes when the last value in it does.
type vault struct {
	file *os.File
	// written is the size of the file, and pending what follows it.
	written int64
	pending []byte
	// full is true once a write has failed. What is pending then stays in memory, and so does all that follows.
	full bool
}

const shortValue, vaultBuffer = 128, 256 << 10

// newVault returns nil, which keeps everything in memory, if it cannot have a file in dir.
func newVault(dir string) *vault {
	if dir == "" {
		return nil
	}
	f, err := os.CreateTemp(dir, "values")
	if err != nil {
		return nil
	}
	_ = os.Remove(f.Name())
	return &vault{file: f}
}

func (v *vault) keep(text string) value {
	if v == nil || v.full || len(text) <= shortValue {
		return value{text: text, size: len(text)}
	}
	kept := value{vault: v, at: v.written + int64(len(v.pending)), size: len(text)}
	if v.pending = append(v.pending, text...); len(v.pending) >= vaultBuffer {
		_, err := v.file.WriteAt(v.pending, v.written)
		if v.full = err != nil; !v.full {
			v.written, v.pending = v.written+int64(len(v.pending)), v.pending[:0]
		}
	}
	return kept
}

// String panics if the disk does not give back what it took. To go on would be to copy a wrong value.
func (v value) String() string {
	switch {
	case v.vault == nil:
		return v.text
	case v.at >= v.vault.written:
		return string(v.vault.pending[v.at-v.vault.written:][:v.size])
	}
	text := make([]byte, v.size)
	if _, err := v.vault.file.ReadAt(text, v.at); err != nil {
		panic(fmt.Errorf("the disk has lost a file that was just written: %w", err))
	}
	return string(text)
}
