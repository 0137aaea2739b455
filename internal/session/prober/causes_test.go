package prober

import (
	"slices"
	"syscall"
	"testing"

	"github.com/rawlat/rawlat/internal/sys/live"
	"github.com/rawlat/rawlat/rawlat/record"
)

func TestAResendIsPutDownToTheExchangesThatWaited(t *testing.T) {
	const fast, rto, probe = 10, 200_000, 5000 // microseconds
	among := func(first, last, messages int) live.Resend {
		return live.Resend{First: first, Last: last, Messages: messages}
	}
	for name, c := range map[string]struct {
		took    []record.Stamp
		resends []live.Resend
		want    []int
	}{
		"one among fast ones":     {[]record.Stamp{fast, fast, rto, fast}, []live.Resend{among(0, 3, 1)}, []int{2}},
		"one message three times": {[]record.Stamp{fast, rto, fast, fast}, []live.Resend{among(0, 3, 3)}, []int{1}},
		"both halves of an exchange": {[]record.Stamp{fast, rto, fast}, []live.Resend{among(1, 1, 1), among(0, 2, 1)},
			[]int{1}},
		"a request, and then a reply": {
			[]record.Stamp{rto, fast, probe, fast}, []live.Resend{among(0, 0, 1), among(0, 3, 1)}, []int{0, 2},
		},
		"others held up behind it": {[]record.Stamp{fast, 900, 800, 700, fast}, []live.Resend{among(0, 4, 1)}, []int{1}},
		"several in a row":         {[]record.Stamp{fast, 900, 800, 700, fast}, []live.Resend{among(0, 4, 2)}, []int{1, 2}},
		"a server's nonsense":      {[]record.Stamp{fast}, []live.Resend{among(5, 1<<30, 9), among(-9, 0, -1)}, nil},
	} {
		sends, replies := column(record.Request, record.UserSend), column(record.Reply, record.UserRecv)
		for _, took := range c.took {
			sends.Stamps, replies.Stamps = append(sends.Stamps, 1), append(replies.Stamps, 1+took*1000)
		}
		if got := retransmitted(record.Columns{sends, replies}, c.resends); !slices.Equal(got, c.want) {
			t.Errorf("%s: got the rows %v, want %v", name, got, c.want)
		}
	}
}

func TestOnlyALossWithoutAKnownCauseIsThePaths(t *testing.T) {
	var batch record.Batch
	const unreachable, refused = syscall.ENETUNREACH, syscall.ECONNREFUSED
	errnos := []syscall.Errno{unreachable, unreachable, refused, refused, syscall.ENOBUFS, 0}
	placeLosses(&batch, 10, []record.Stamp{0, 0, 0, 7, 0, 0}, errnos, []byte{1 << 5})
	want := []record.Failure{
		{From: 10, To: 12, Cause: record.Unsent, Error: unreachable.Error()},
		{From: 12, To: 13, Cause: record.Refused, Error: refused.Error()},
	}
	if !slices.Equal(batch.Failures, want) || !slices.Equal(batch.LostRequests, []int{14}) ||
		!slices.Equal(batch.LostReplies, []int{15}) {
		t.Errorf("got %+v", batch)
	}
}
