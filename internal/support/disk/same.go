package disk

import (
	"errors"
	"io/fs"
	"os"
)

// Same reports whether two paths are known to lead to the same file or directory.
func Same(a, b string) bool {
	same, _ := CheckSame(a, b)
	return same
}

// CheckSame is [Same] for a caller that must tell "no" from "unknown". A path that does not exist is a "no".
func CheckSame(a, b string) (bool, error) {
	first, errA := os.Stat(a)
	second, errB := os.Stat(b)
	if errors.Is(errA, fs.ErrNotExist) || errors.Is(errB, fs.ErrNotExist) {
		return false, nil
	}
	err := errors.Join(errA, errB)
	return err == nil && os.SameFile(first, second), err
}
