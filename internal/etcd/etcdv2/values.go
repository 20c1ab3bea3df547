package etcdv2

import (
	"fmt"
	"os"
)

// value is a key's content. It is either in text, or at an offset in its keyspace's valueFile.
type value struct {
	text string
	in   *valueFile
	at   int64
	size int
}

// valueFile keeps long values in an unlinked file, so that a keyspace's memory grows only with its number of keys.
// The garbage collector closes the file once no value refers to it.
type valueFile struct {
	file *os.File
	// written is the size of the file, and pending is what has yet to be appended to it.
	written int64
	pending []byte
	// full is true once a write has failed. What is pending then stays in memory, and so does all that follows.
	full bool
}

const shortValue, valueBuffer = 128, 256 << 10

// newValueFile returns nil if it cannot make a file in dir. A nil valueFile keeps everything in memory.
func newValueFile(dir string) *valueFile {
	if dir == "" {
		return nil
	}
	f, err := os.CreateTemp(dir, "values")
	if err != nil {
		return nil
	}
	_ = os.Remove(f.Name())
	return &valueFile{file: f}
}

// storeValue copies text into v, or into memory. It takes bytes too, which saves replay a copy of every value.
func storeValue[T string | []byte](v *valueFile, text T) value {
	if v == nil || v.full || len(text) <= shortValue {
		return value{text: string(text), size: len(text)}
	}
	kept := value{in: v, at: v.written + int64(len(v.pending)), size: len(text)}
	v.pending = append(v.pending, text...)
	if len(v.pending) >= valueBuffer {
		_, err := v.file.WriteAt(v.pending, v.written)
		v.full = err != nil
		if !v.full {
			v.written, v.pending = v.written+int64(len(v.pending)), v.pending[:0]
		}
	}
	return kept
}

// String panics if the value cannot be read back from the disk, because going on would copy a wrong value.
func (v value) String() string {
	switch {
	case v.in == nil:
		return v.text
	case v.at >= v.in.written:
		return string(v.in.pending[v.at-v.in.written:][:v.size])
	}
	text := make([]byte, v.size)
	if _, err := v.in.file.ReadAt(text, v.at); err != nil {
		panic(fmt.Errorf("the disk has lost a file that was just written: %w", err))
	}
	return string(text)
}
