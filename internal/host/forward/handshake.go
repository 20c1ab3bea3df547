package forward

import "encoding/binary"

// handshake reads along with what a TLS client sends, until that is encrypted. Up to TLS 1.2, the client's certificates
// come before that point. It only reads: etcd is the one to check them.
type handshake struct {
	// unread is the start of a record, and messages has the handshake records' contents so far.
	unread, messages []byte
	encrypted        bool
}

const (
	recordHeaderBytes  = 5
	changeCipherSpec   = 0x14
	applicationData    = 0x17
	certificateMessage = 11
	// longestHandshake bounds what is kept for one connection.
	longestHandshake = 64 << 10
)

// feed takes the next bytes. It reports true once the client has sent data, which under TLS 1.2 it does only if it was accepted.
func (h *handshake) feed(data []byte) (done bool) {
	h.unread = append(h.unread, data...)
	for len(h.unread) >= recordHeaderBytes {
		kind, end := h.unread[0], recordHeaderBytes+int(binary.BigEndian.Uint16(h.unread[3:]))
		switch {
		case kind == applicationData || len(h.messages) > longestHandshake:
			return true
		case len(h.unread) < end:
			return false
		case kind == changeCipherSpec:
			h.encrypted = true
		case kind == tlsHandshake && !h.encrypted:
			h.messages = append(h.messages, h.unread[recordHeaderBytes:end]...)
		}
		h.unread = h.unread[end:]
	}
	return false
}

// certificateList returns the list in the client's Certificate message, or nil.
func (h *handshake) certificateList() []byte {
	for rest := h.messages; len(rest) > 0; {
		kind := rest[0]
		var body []byte
		body, rest = cutVector(rest[1:])
		if kind == certificateMessage {
			list, _ := cutVector(body)
			return list
		}
	}
	return nil
}

func splitCertificates(list []byte) (certs [][]byte) {
	for cert, rest := cutVector(list); len(cert) > 0; cert, rest = cutVector(rest) {
		certs = append(certs, cert)
	}
	return certs
}

// cutVector splits off a value that begins with its length in three bytes. It returns nothing if that is cut short.
func cutVector(data []byte) (value, rest []byte) {
	if len(data) < 3 {
		return nil, nil
	}
	end := 3 + (int(data[0])<<16 | int(data[1])<<8 | int(data[2]))
	if end > len(data) {
		return nil, nil
	}
	return data[3:end], data[end:]
}
