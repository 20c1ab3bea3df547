// Package text reads files as people save them, so that every parser sees clean UTF-8.
package text

import (
	"bytes"
	"strings"

	"golang.org/x/text/encoding/unicode"
)

var cleaner = strings.NewReplacer("\r\n", "\n", "\r", "\n", "\u00a0", " ", "\ufeff", "", "\u200b", "", "\x1a", "")

// Decode turns UTF-8 or UTF-16, with or without a byte-order mark, into UTF-8 with "\n" line ends.
// Invisible characters from editors and web pages are dropped or made plain spaces.
func Decode(raw []byte) string {
	if _, ok := utf16Order(raw); ok && len(raw)%2 == 1 {
		raw = bytes.TrimSuffix(raw, []byte("\n")) // a shell has added its own line end
	}
	decoded, _ := Editable(raw)
	return cleaner.Replace(decoded)
}

// utf16Order detects UTF-16 from a byte-order mark, or else from the zero byte in a first character that is ASCII.
func utf16Order(raw []byte) (unicode.Endianness, bool) {
	switch {
	case len(raw) < 2:
		return unicode.LittleEndian, false
	case bytes.HasPrefix(raw, []byte{0xff, 0xfe}), raw[0] != 0 && raw[1] == 0:
		return unicode.LittleEndian, true
	default:
		return unicode.BigEndian, bytes.HasPrefix(raw, []byte{0xfe, 0xff}) || raw[0] == 0 && raw[1] != 0
	}
}

// Editable returns a file's text with nothing cleaned, and a function that encodes edited text as the file was.
func Editable(raw []byte) (text string, encode func(string) []byte) {
	if order, ok := utf16Order(raw); ok {
		codec := unicode.UTF16(order, unicode.IgnoreBOM)
		if decoded, err := codec.NewDecoder().Bytes(raw); err == nil {
			return string(decoded), func(text string) []byte {
				encoded, _ := codec.NewEncoder().String(text) // it came from this encoding
				return []byte(encoded)
			}
		}
	}
	return string(raw), func(text string) []byte { return []byte(text) }
}
