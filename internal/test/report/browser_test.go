// Package reporttest reads what the built program reports with the programs that its users would.
package reporttest

import (
	"context"
	"os"
	"path/filepath"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/chromedp/cdproto/log"
	"github.com/chromedp/cdproto/network"
	"github.com/chromedp/cdproto/runtime"
	"github.com/chromedp/chromedp"

	"github.com/rawlat/rawlat/internal/test/rig"
	"github.com/rawlat/rawlat/internal/test/testenv"
)

func TestMain(m *testing.M) { testenv.Main(m) }

// rawlat runs the program, which must succeed.
func rawlat(t testing.TB, args ...string) *rig.Process {
	t.Helper()
	return rig.Start(t, nil, rig.Rawlat(t, args...)).Expect(0)
}

// browser is one tab of Chromium.
type browser struct {
	tab context.Context

	lock       sync.Mutex
	requests   []string
	complaints []string
}

func newBrowser(t *testing.T) *browser {
	t.Helper()
	options := append(chromedp.DefaultExecAllocatorOptions[:],
		chromedp.ExecPath(testenv.Program(t, "chromium")), chromedp.WindowSize(1200, 900), chromedp.WSURLReadTimeout(2*time.Minute),
		chromedp.Flag("no-sandbox", os.Geteuid() == 0), chromedp.DisableGPU,
		// The browser's own calls home must go nowhere.
		chromedp.Flag("host-resolver-rules", "MAP * ~NOTFOUND"), chromedp.Flag("disable-component-update", true), chromedp.Flag("disable-quic", true))
	limited, stopTimer := context.WithTimeout(context.Background(), 5*time.Minute)
	program, stopProgram := chromedp.NewExecAllocator(limited, options...)
	tab, closeTab := chromedp.NewContext(program)
	t.Cleanup(func() { _ = chromedp.Cancel(tab); closeTab(); stopProgram(); stopTimer() })
	b := &browser{tab: tab}
	rig.Must(t, chromedp.Listen(tab, func(event any) {
		b.lock.Lock()
		defer b.lock.Unlock()
		switch e := event.(type) {
		case *network.EventRequestWillBeSent:
			if url := e.Request.URL; url != e.DocumentURL && !strings.HasPrefix(url, "data:") {
				b.requests = append(b.requests, url)
			}
		case *log.EventEntryAdded:
			b.complaints = append(b.complaints, e.Entry.Text)
		case *runtime.EventConsoleAPICalled:
			b.complaints = append(b.complaints, "console."+e.Type.String())
		case *runtime.EventExceptionThrown:
			b.complaints = append(b.complaints, (&chromedp.ExceptionError{ExceptionDetails: e.ExceptionDetails}).Error())
		}
	}))
	return b
}

// load returns what a file asked for besides itself, and what it put on the console.
func (b *browser) load(t *testing.T, path string) (requests, complaints []string) {
	t.Helper()
	// A frame is drawn first, since styles may ask for more only then.
	rig.Must(t, chromedp.Do(b.tab, chromedp.Navigate("file://"+path),
		chromedp.Evaluate[chromedp.Void](`new Promise(done => requestAnimationFrame(() => setTimeout(done)))`, chromedp.EvalAwaitPromise)))
	b.lock.Lock()
	defer b.lock.Unlock()
	requests, complaints, b.requests, b.complaints = b.requests, b.complaints, nil, nil
	return requests, complaints
}

// open is load for a file that must do neither.
func (b *browser) open(t *testing.T, path string) {
	t.Helper()
	if requests, complaints := b.load(t, path); requests != nil || complaints != nil {
		t.Errorf("%s asked for %q, and the console has %q", filepath.Base(path), requests, complaints)
	}
}

func evaluate[T any](t *testing.T, b *browser, script string) T {
	t.Helper()
	result, err := chromedp.Run(b.tab, chromedp.Evaluate[T](script))
	rig.Must(t, err)
	return result
}

// shape is a text or a filled path of a figure, where the browser drew it.
type shape struct {
	Text, Fill               string
	Left, Right, Top, Bottom float64
}

func (s shape) x() float64 { return (s.Left + s.Right) / 2 }
func (s shape) y() float64 { return (s.Top + s.Bottom) / 2 }

type drawing struct {
	Frame        shape
	Texts, Paths []shape
}

// figures returns the page's figures by their anchors.
func (b *browser) figures(t *testing.T) map[string]drawing {
	t.Helper()
	return evaluate[map[string]drawing](t, b, `{
		const shape = e => ({...e.getBoundingClientRect().toJSON(), text: e.textContent, fill: getComputedStyle(e).fill});
		const all = (figure, tag) => [...figure.querySelectorAll(tag)].map(shape);
		Object.fromEntries([...document.querySelectorAll("figure")].map(f =>
			[f.id, {frame: all(f, "svg")[0], texts: all(f, "text"), paths: all(f, "path")}]))
	}`)
}

// tables returns the page's tables by their anchors, heads included.
func (b *browser) tables(t *testing.T) map[string][][]string {
	t.Helper()
	return evaluate[map[string][][]string](t, b, `Object.fromEntries([...document.querySelectorAll("table")].map(table =>
		[table.id, [...table.rows].map(row => [...row.cells].map(cell => cell.textContent))]))`)
}
