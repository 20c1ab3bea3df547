package etcdv3

import (
	"encoding/binary"
	"fmt"
	"io"
)

// bbolt trusts its file. Given a page that points to itself, or claims to be huge, it runs until memory is used up.
// So the pages of a file from elsewhere are walked here first. Their layout is fixed by version 2 of bbolt's format.
const (
	// A page begins with its ID, its kind, the number of its elements, and how many further pages it takes.
	pageHeaderBytes = 16
	elementBytes    = 16
	// A bucket is the ID of its root page and a counter. With an ID of 0, that page follows inline.
	bucketHeaderBytes = 16

	branchPage, leafPage, freelistPage = 0x01, 0x02, 0x10
	noFreelist                         = 1<<64 - 1
	// maxDepth is far beyond that of any tree that fits on a disk.
	maxDepth = 64
)

var le = binary.LittleEndian

// pageWalk sees that every page in use lies within the file, holds its own elements, and is reached only once.
type pageWalk struct {
	file      io.ReaderAt
	pageBytes uint64
	// seen has an entry for each page of the file.
	seen []bool
}

// walkPages follows the meta page of a transaction.
func walkPages(file io.ReaderAt, pageBytes, size int64, transaction uint64) error {
	for i := range int64(2) {
		meta := make([]byte, headerBytes)
		if _, err := file.ReadAt(meta, i*pageBytes); err != nil {
			return errCutShort
		}
		root, freelist, id := le.Uint64(meta[32:]), le.Uint64(meta[48:]), le.Uint64(meta[64:])
		if id != transaction {
			continue
		}
		w := &pageWalk{file, uint64(pageBytes), make([]bool, size/pageBytes)}
		if err := w.freelist(freelist); err != nil {
			return err
		}
		if err := w.tree(root, 0); err != nil {
			return err
		}
	}
	return nil
}

func badPage(id uint64) error {
	return fmt.Errorf("%w: page %d is not what it should be", ErrDamaged, id)
}

// read returns a page with those that it overflows into.
func (w *pageWalk) read(id uint64) ([]byte, error) {
	const maxPageBytes = 256 << 20
	pages := uint64(len(w.seen))
	if id < 2 || id >= pages {
		return nil, badPage(id)
	}
	page := make([]byte, w.pageBytes)
	if _, err := w.file.ReadAt(page, int64(id*w.pageBytes)); err != nil {
		return nil, err
	}
	more := uint64(le.Uint32(page[12:]))
	if le.Uint64(page) != id || id+more >= pages || more*w.pageBytes > maxPageBytes {
		return nil, badPage(id)
	}
	for i := id; i <= id+more; i++ {
		if w.seen[i] {
			return nil, badPage(id)
		}
		w.seen[i] = true
	}
	page = append(page, make([]byte, more*w.pageBytes)...)
	_, err := w.file.ReadAt(page[w.pageBytes:], int64((id+1)*w.pageBytes))
	return page, err
}

func (w *pageWalk) freelist(id uint64) error {
	const countFollows = 0xffff
	if id == noFreelist {
		return nil
	}
	page, err := w.read(id)
	if err != nil {
		return err
	}
	count, ids := uint64(le.Uint16(page[10:])), page[pageHeaderBytes:]
	if count == countFollows {
		count, ids = le.Uint64(ids), ids[8:]
	}
	if le.Uint16(page[8:]) != freelistPage || count > uint64(len(ids)/8) {
		return badPage(id)
	}
	return nil
}

func (w *pageWalk) tree(id uint64, depth int) error {
	page, err := w.read(id)
	if err != nil {
		return err
	}
	return w.elements(id, page, depth)
}

// elements walks what a page holds. For an inline page, id is that of the page around it.
func (w *pageWalk) elements(id uint64, page []byte, depth int) error {
	kind, count := le.Uint16(page[8:]), int(le.Uint16(page[10:]))
	isTree := kind == leafPage || kind == branchPage && count > 0
	if !isTree || depth > maxDepth || pageHeaderBytes+count*elementBytes > len(page) {
		return badPage(id)
	}
	for i := range count {
		// An element's key lies at an offset from the element itself.
		element := page[pageHeaderBytes+i*elementBytes:]
		field := func(n int) uint64 { return uint64(le.Uint32(element[4*n:])) }
		var err error
		switch room := uint64(len(element)); {
		case kind == branchPage && field(0)+field(1) <= room:
			err = w.tree(le.Uint64(element[8:]), depth+1)
		case kind == branchPage || field(1)+field(2)+field(3) > room:
			err = badPage(id)
		case field(0) != 0:
			err = w.bucket(id, element[field(1)+field(2):][:field(3)], depth+1)
		}
		if err != nil {
			return err
		}
	}
	return nil
}

func (w *pageWalk) bucket(id uint64, value []byte, depth int) error {
	switch {
	case len(value) >= bucketHeaderBytes && le.Uint64(value) != 0:
		return w.tree(le.Uint64(value), depth)
	case len(value) >= bucketHeaderBytes+pageHeaderBytes && le.Uint16(value[bucketHeaderBytes+8:]) == leafPage:
		return w.elements(id, value[bucketHeaderBytes:], depth)
	}
	return badPage(id)
}
