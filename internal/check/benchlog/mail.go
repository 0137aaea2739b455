package benchlog

import (
	"bytes"
	"encoding/base64"
	"io"
	"mime"
	"mime/multipart"
	"mime/quotedprintable"
	"net/mail"
	"net/textproto"
	"strings"
)

const maxMailDepth = 8

// mailBody returns the decoded text of a saved e-mail, attachments included,
// and any other input as it is.
func mailBody(raw []byte) []byte {
	rest := raw
	if bytes.HasPrefix(rest, []byte("From ")) {
		if bytes.Contains(rest, []byte("\nFrom ")) {
			return raw // a whole mailbox, of which only the first message would be decoded
		}
		_, rest, _ = bytes.Cut(rest, []byte("\n"))
	}
	message, err := mail.ReadMessage(bytes.NewReader(rest))
	if err != nil {
		return raw
	}
	header := textproto.MIMEHeader(message.Header)
	if !containsAny(strings.ToLower(header.Get("Content-Type")+header.Get("Content-Transfer-Encoding")),
		"multipart/", "quoted-printable", "base64") {
		return raw
	}
	var text bytes.Buffer
	if err := decodePart(&text, header, message.Body, 0); err != nil {
		return raw
	}
	return text.Bytes()
}

func decodePart(text *bytes.Buffer, header textproto.MIMEHeader, body io.Reader, depth int) error {
	kind, parameters, _ := mime.ParseMediaType(header.Get("Content-Type"))
	switch {
	case strings.HasPrefix(kind, "multipart/") && depth < maxMailDepth:
		parts := multipart.NewReader(body, parameters["boundary"])
		for {
			part, err := parts.NextRawPart()
			if err == io.EOF {
				return nil
			} else if err != nil {
				return err
			}
			if err := decodePart(text, part.Header, part, depth+1); err != nil {
				return err
			}
		}
	case kind == "text/html", strings.HasPrefix(kind, "image/"): // the first repeats the plain part
		return nil
	}
	switch strings.ToLower(header.Get("Content-Transfer-Encoding")) {
	case "quoted-printable":
		body = quotedprintable.NewReader(body)
	case "base64":
		body = base64.NewDecoder(base64.StdEncoding, body)
	}
	content, err := io.ReadAll(body)
	if bytes.IndexByte(content, 0) < 0 { // an attached log often goes as application/octet-stream
		text.Write(content)
		text.WriteByte('\n')
	}
	return err
}
