package volume

import (
	"fmt"
	"io"
	"os"
	"slices"
)

// checkBlank looks for data on a device that has no signature, as after damage to its superblock. It reads both ends, and the
// places where ext4 keeps copies of its superblock. EBS promises of a new volume only that it reads as zeros or as
// random bytes, so anything else counts as data.
func checkBlank(device string) error {
	const sector, piece, head, tail, group, mostGroups = 512, 64 << 10, 16 << 20, 1 << 20, 128 << 20, 128
	f, err := os.Open(device)
	if err != nil {
		return err
	}
	defer f.Close()
	size, err := f.Seek(0, io.SeekEnd)
	if err != nil {
		return err
	}
	var offsets []int64
	for at := int64(0); at < min(head, size); at += piece {
		offsets = append(offsets, at)
	}
	for at := int64(group); at < min(mostGroups*group, size); at += group {
		offsets = append(offsets, at)
	}
	for at := max(head, size-tail); at < size; at += piece {
		offsets = append(offsets, at)
	}
	buffer := make([]byte, piece)
	for _, at := range offsets {
		read := buffer[:min(piece, size-at)]
		if _, err := f.ReadAt(read, at); err != nil {
			return err
		}
		for bytes := range slices.Chunk(read, sector) {
			if !looksUnwritten(bytes) {
				return fmt.Errorf("it holds data at byte %d", at)
			}
			at += sector
		}
	}
	return nil
}

// looksUnwritten reports whether a sector is all zeros or random. 512 random bytes have 221 different values, give or take 5.
func looksUnwritten(sector []byte) bool {
	const leastIfRandom = 160
	var seen [256]bool
	different := 0
	for _, b := range sector {
		if !seen[b] {
			seen[b] = true
			different++
		}
	}
	return different == 1 && seen[0] || different >= leastIfRandom
}
