package text

import "testing"

func TestDecode(t *testing.T) {
	for name, raw := range map[string]string{
		"plain":              "é: 1\n",
		"CRLF":               "é: 1\r\n",
		"CR":                 "é: 1\r",
		"BOM":                "\xef\xbb\xbfé: 1\n",
		"no-break space":     "é:\u00a01\n",
		"UTF-16LE":           "\xff\xfe\xe9\x00:\x00 \x001\x00\r\x00\n\x00",
		"UTF-16BE":           "\xfe\xff\x00\xe9\x00:\x00 \x001\x00\n",
		"UTF-16LE, no mark":  "\xe9\x00:\x00 \x001\x00\n\x00",
		"UTF-16BE, no mark":  "\x00\xe9\x00:\x00 \x001\x00\n",
		"UTF-16, shell echo": "\xff\xfe\xe9\x00:\x00 \x001\x00\n\x00\n",
	} {
		if got := Decode([]byte(raw)); got != "é: 1\n" {
			t.Errorf("%s: got %q", name, got)
		}
	}
}
