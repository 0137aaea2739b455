package benchlog

import (
	"bytes"
	"errors"
	"io"
	"strings"

	"github.com/emersion/go-message"
	_ "github.com/emersion/go-message/charset" // decodes the charset that a part declares
	"github.com/emersion/go-message/textproto"
)

const maxMailDepth = 8

// decodeMail returns the text of a saved e-mail or mailbox, attachments included, and any other input as it is.
func decodeMail(raw []byte) (text []byte) {
	if !bytes.HasPrefix(raw, []byte("From ")) {
		return decodeMessage(raw)
	}
	// In a mailbox, a line that starts with "From " comes before each message.
	for entry := range bytes.SplitAfterSeq(raw, []byte("\nFrom ")) {
		first := bytes.IndexByte(entry, '\n') + 1
		text = append(append(text, entry[:first]...), decodeMessage(entry[first:])...)
	}
	return text
}

func decodeMessage(raw []byte) []byte {
	mail, _ := message.Read(bytes.NewReader(raw)) // a mail in an unknown charset comes undecoded, with an error
	if mail == nil || !mail.Header.Has("Content-Type") && !mail.Header.Has("Content-Transfer-Encoding") {
		return raw
	}
	var text bytes.Buffer
	_ = textproto.WriteHeader(&text, mail.Header.Header) // so that lines keep their numbers
	err := mail.Walk(func(path []int, part *message.Entity, _ error) error {
		kind, _, _ := part.Header.ContentType()
		repeatsPlainPart := kind == "text/html" && len(path) > 0 && path[len(path)-1] > 0
		if len(path) > maxMailDepth {
			return errors.New("nested too deeply")
		} else if repeatsPlainPart || strings.HasPrefix(kind, "multipart/") {
			return nil
		}
		content, err := io.ReadAll(part.Body)
		if bytes.IndexByte(content, 0) < 0 { // an attached log often goes as application/octet-stream
			text.Write(append(content, '\n'))
		}
		return err
	})
	if err != nil {
		return raw
	}
	return text.Bytes()
}
