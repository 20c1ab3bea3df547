package volume

import (
	"bytes"
	"errors"
	"fmt"
	"io"
	"os"
	"slices"
)

var errHoldsData = errors.New("it holds data")

// Reading all of a 20 GiB volume takes minutes, so past its head, checkBlank reads its tail and one piece of each block
// group. That is where ext4 keeps the copies of its superblock.
const (
	sector     = 512
	piece      = 64 << 10
	head       = 256 << 20
	tail       = 1 << 20
	blockGroup = 128 << 20
)

// checkBlank looks for data on a device that has no signature, as after damage to its superblock. EBS promises of a new
// volume only that it reads as zeros or as random bytes. Anything else counts as data, and so does a mixture of the two,
// since compressed or encrypted data looks random.
func checkBlank(device string) error {
	f, err := os.Open(device)
	if err != nil {
		return err
	}
	defer f.Close()
	size, err := f.Seek(0, io.SeekEnd)
	if err != nil {
		return err
	}
	buffer, looksUnwritten := make([]byte, piece), isZeros
	for _, at := range piecesToRead(size) {
		read := buffer[:min(piece, size-at)]
		if _, err := f.ReadAt(read, at); err != nil {
			return err
		}
		for content := range slices.Chunk(read, sector) {
			if at == 0 && isRandom(content) {
				looksUnwritten = isRandom
			}
			if !looksUnwritten(content) {
				return fmt.Errorf("%w at or before byte %d", errHoldsData, at+sector)
			}
			at += sector
		}
	}
	return nil
}

func piecesToRead(size int64) (offsets []int64) {
	for at := int64(0); at < min(head, size); at += piece {
		offsets = append(offsets, at)
	}
	for at := int64(head); at < size; at += blockGroup {
		offsets = append(offsets, at)
	}
	for at := max(head, size-tail); at < size; at += piece {
		offsets = append(offsets, at)
	}
	return offsets
}

var zeros [sector]byte

func isZeros(content []byte) bool { return bytes.Equal(content, zeros[:len(content)]) }

// isRandom counts the different byte values in a sector. 512 random bytes have 221, give or take 5.
func isRandom(content []byte) bool {
	const leastIfRandom = 160
	var seen [256]bool
	different := 0
	for _, b := range content {
		if !seen[b] {
			seen[b] = true
			different++
		}
	}
	return different >= leastIfRandom
}
