// Package filestest holds the real program to the rule in docs/reference/reports.md:
// it destroys no file, and leaks nothing.
package filestest

import (
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/rawlat/rawlat/internal/test/rig"
	"github.com/rawlat/rawlat/internal/test/synth"
	"github.com/rawlat/rawlat/internal/test/testenv"
	"github.com/rawlat/rawlat/rawlat/record"
)

func TestMain(m *testing.M) { testenv.Main(m) }

// prelude begins every script. Its folder holds the result old.rawlat and the user's notes.txt.
const prelude = `set -eu; umask 022
cp old.rawlat .old; echo precious >notes.txt; cp notes.txt .notes
quick='--layers udp --wait block --stamps none --count 100 --rounds 2'
long='--layers udp --wait block --stamps none --rate 500 --duration 60s --every 500ms'
fail() { echo "FAILED: $*" >&2; exit 99; }
# says PHRASE: the latest command that ends has printed it
says() { tr -s ' \n' ' ' <.said | grep -qaF -e "$1" || fail "it does not say '$1': $(cat .said)"; }
lacks() { if grep -qaF -e "$1" "${2:-.said}"; then fail "${2:-it} has '$1'"; fi; }
# ends STATUS COMMAND...
ends() { want=$1; shift; "$@" >.said 2>&1 && got=0 || got=$?; test $got = $want || fail "$*: status $got: $(cat .said)"; }
# refused PHRASE ARGS...
refused() { phrase=$1; shift; ends 1 rawlat "$@"; says "$phrase"; lacks 'Saved to'; }
untouched() { cmp old.rawlat .old && cmp notes.txt .notes || fail a file has changed; }
only() { test "$(echo $(ls -A | grep -v '^\.\(old\|notes\|said\)$'))" = "$*" || fail "the folder holds $(ls -A)"; }
mode() { want=$1; shift; for f; do test "$(stat -c %a:%u "$f")" = $want || fail "$(ls -ln "$f")"; done; }
await() { n=0; until eval "$1" >/dev/null 2>&1; do test $((n += 1)) -lt 1200 || fail "never: $1: $(cat .said)"; sleep 0.05; done; }
# begin ARGS...: start a long lab, and wait until it has saved some rounds
begin() { rawlat lab $long "$@" >.said 2>&1 & pid=$!; await 'test $(grep -c " udp/" .said) -ge 1'; }
finish() { kill -TERM $pid; wait $pid || test $? = 1; }
nobody() { setpriv --reuid 65534 --regid 65534 --clear-groups "$@"; }
`

// scripts runs each in a folder, and in mount, network and PID namespaces, of its own.
func scripts(t *testing.T, all map[string]string) {
	t.Parallel()
	testenv.Root(t)
	programs := rig.OpenDir(t)
	rig.Must(t, os.Symlink(testenv.Binary(t), filepath.Join(programs, "rawlat")))
	// This ssh runs the far command here.
	const ssh = "#!/bin/sh\ntest $1 = -G && exec echo hostname 127.0.0.1\nfor last; do :; done; exec sh -c \"$last\"\n"
	rig.Must(t, os.WriteFile(filepath.Join(programs, "ssh"), []byte(ssh), 0o755))
	for name, script := range all {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			cmd := rig.Command(t, "unshare --mount --net --pid --fork --kill-child --mount-proc sh -c")
			cmd.Args = append(cmd.Args, "ip link set lo up\n"+prelude+script)
			cmd.Env = append(cmd.Env, "PATH="+programs+":"+os.Getenv("PATH")+":/usr/sbin:/sbin",
				"RELEASED="+filepath.Join(testenv.Module(), "internal/test/compat/testdata"))
			old := synth.Run{Series: []synth.Series{synth.Layer(record.UDP, 64)}, Rounds: 2, PerRound: 200}
			old.Header.Command = strings.Fields("rawlat run far --setup a=TOKEN=secret --setup=b=secret")
			old.File(t, cmd.Dir, "old.rawlat")
			rig.Start(t, nil, cmd).Expect(0)
		})
	}
}

func TestOnlyAFileOfItsOwnKindIsReplaced(t *testing.T) {
	scripts(t, map[string]string{
		"JSON": `
			for command in watch trace; do
				refused 'named like a result' $command --force --json-file old.rawlat -- touch ran
				refused 'so it stays' $command --force --json-file notes.txt -- touch ran
			done
			cp old.rawlat result.json; echo '{"kind": "watch"}' >mine.json
			refused 'so it stays' watch --json-file result.json -- touch ran
			refused 'so it stays' watch --json-file mine.json -- touch ran
			untouched; only mine.json notes.txt old.rawlat result.json
			ends 0 rawlat watch --json-file watch.json true; cp watch.json before
			ends 127 rawlat watch --json-file watch.json ./typo
			ends 0 rawlat watch --json-file watch.json cmp watch.json before
			grep -q '"cmp"' watch.json
			refused 'so it stays' trace --json-file watch.json true
			ends 0 rawlat trace --json-file trace.json true; ends 0 rawlat trace --json-file trace.json true`,
		"pages": `
			echo '<!DOCTYPE html><p>Mine' >index.html
			refused 'so it stays' report old.rawlat --html index.html
			refused 'so it stays' lab $quick --force --html index.html
			refused 'so it stays' compare old.rawlat old.rawlat --html notes.txt
			refused 'named like a result' report old.rawlat --html old.rawlat
			grep -q Mine index.html; untouched; only index.html notes.txt old.rawlat
			touch page.html; chmod 640 page.html; chown 7 page.html
			ends 0 rawlat report old.rawlat --html page.html; ends 0 rawlat report old.rawlat --html page.html
			grep -q Latency page.html; mode 640:7 page.html`,
		"figures": `
			for n in 1 2; do ends 0 rawlat report old.rawlat --figures fig --figure-format svg,pdf,png; done
			for format in svg pdf png; do
				rm fig/*; cp notes.txt fig/distribution.$format
				ends 1 rawlat report old.rawlat --figures fig --figure-format $format; says 'so it stays'; says udp
				cmp notes.txt fig/*
			done`,
		"measured data": `
			refused --force lab $quick -o old.rawlat
			refused 'so it stays' lab $quick --force -o notes.txt
			refused 'so it stays' lab $quick --force --pcap notes.txt
			echo 'a b' >hosts; refused 'so it stays' mesh --hosts hosts --force -o hosts
			cp old.rawlat result; refused 'so it stays' doctor --verify 127.0.0.1 --force -o result
			untouched; only hosts notes.txt old.rawlat result
			ends 0 rawlat lab $quick -o a.rawlat --pcap a.pcapng
			refused --force lab $quick --pcap a.pcapng
			ends 0 rawlat lab $quick --force -o result --pcap a.pcapng
			ends 0 rawlat report result; says lab`,
		"two flags": `
			ln -s . here; ln old.rawlat hard
			for flags in '-o a --html ./a' '-o a --pcap here/a' '--html a --pcap a' '--force -o old.rawlat --html hard'; do
				ends 2 rawlat lab $quick $flags; says 'two outputs'
			done
			ends 2 rawlat trace --json-file a --html a true; ends 2 rawlat watch -o a --json-file a true
			refused 'not a plain file' lab $quick -o a --figures a
			rawlat lab $quick --force -o b.rawlat >b.rawlat 2>.said || true; says 'where rawlat prints'
			untouched`,
		"no name": `
			for flags in '-o -' '-o --force' '--html --json' '--pcap -' '--figures --detail'; do
				ends 2 rawlat lab $quick $flags; says 'needs a name'
			done
			ends 2 rawlat watch --json-file -- true; ends 2 rawlat report old.rawlat --figures=~/fig; says HOME
			only notes.txt old.rawlat`,
		"links": `
			ln -s notes.txt link.html; ln -s notes.txt link.rawlat; ln -s absent loose; ln -s old.rawlat latest
			refused 'so it stays' report old.rawlat --html link.html
			refused 'so it stays' lab $quick --force -o link.rawlat
			refused 'link to nothing' lab $quick --force -o loose
			untouched; ln old.rawlat backup
			ends 0 rawlat lab $quick --force -o latest
			test -L latest; cmp backup .old; ends 0 rawlat report old.rawlat; says lab`,
		"streams": `
			mkfifo pipe; cat pipe >copy & ends 0 rawlat report old.rawlat --html pipe; wait; grep -q '</html>' copy; test -p pipe
			refused 'not a plain file' lab $quick --force -o pipe
			refused 'not a plain file' lab $quick --force -o /dev/null
			mknod disk b 7 200; refused 'not a plain file' report old.rawlat --html disk
			rawlat watch --json-file /dev/fd/3 true 3>>notes.txt 2>.said; grep -q precious notes.txt; grep -q watch notes.txt
			ends 0 rawlat report old.rawlat --html /dev/stdout; says '<!DOCTYPE'; says '</html>'; says Wrote
			PMI_RANK=1 PMI_SIZE=2 rawlat watch --json-file /dev/stdout true 2>.said | grep -q '"kind"'`,
		"read-only": `
			mkdir shut; cp old.rawlat shut; chmod 666 shut/old.rawlat; chown 65534 old.rawlat; chmod 444 old.rawlat
			for flags in '-o shut/new' '--force -o shut/old.rawlat' '--force -o old.rawlat' '--html shut/p' '--figures shut'; do
				ends 1 nobody rawlat run 127.0.0.1 $flags; says 'permission denied'
			done
			untouched; cmp shut/old.rawlat .old`,
	})
}

func TestTheOldResultStaysUntilTheNewIsFinished(t *testing.T) {
	scripts(t, map[string]string{
		"a command that does not run": `
			ends 127 rawlat trace --force -o old.rawlat -- ./typo; untouched; only notes.txt old.rawlat
			ends 2 rawlat trace --force -o old.rawlat -- ls --typo; says 'old file stays'; untouched
			ends 0 rawlat watch -o job true; cp job/job.rawlat before; cp notes.txt job/job.rawlat.old
			ends 127 rawlat watch --force -o job ./typo; ends 127 rawlat watch --force -o job sh -c ./typo
			cmp before job/job.rawlat; cmp notes.txt job/job.rawlat.old`,
		"a full disk": `
			mkdir disk; mount -t tmpfs -o size=1m none disk; cp old.rawlat disk
			ends 0 rawlat report old.rawlat --html disk/page.html; cp disk/page.html before
			head -c 8k /dev/zero >disk/spare; cat /dev/zero >disk/rest 2>.said || says space
			refused 'no space' lab $quick --force -o disk/old.rawlat
			refused 'no space' report old.rawlat --html disk/page.html
			rm disk/spare
			ends 1 rawlat lab $long --force -o disk/old.rawlat; says 'no space'; says 'Saved to disk/old.rawlat.new'
			cmp disk/old.rawlat .old; cmp disk/page.html before
			cd disk; only old.rawlat old.rawlat.new page.html rest`,
		"kill -9": `
			begin --force -o old.rawlat; kill -KILL $pid; wait $pid || true; untouched
			ends 0 rawlat report old.rawlat.new; says lab
			ends 0 rawlat report old.rawlat; says old.rawlat.new
			cp old.rawlat.new killed; await 'rawlat lab $quick --force -o old.rawlat'
			cmp -n $(stat -c %s killed) killed old.rawlat.new; ends 0 rawlat report old.rawlat; lacks .new`,
		"another run": `
			for name in new.rawlat old.rawlat; do
				begin --force -o $name; mv .said first
				refused 'another rawlat is writing' lab $quick --force -o $name
				refused 'another rawlat is writing' trace --force -o $name true
				finish; grep -q "Saved to $name$" first; ends 0 rawlat report $name; says interrupted
			done`,
		"runs into one folder": `
			rawlat lab $quick --force --repeat 3 -o runs >first 2>&1 &
			ends 0 rawlat lab $quick --force --repeat 3 -o runs; wait $!; test $(ls runs | wc -l) = 6`,
	})
}

func TestWhatWasMeasuredIsNotLost(t *testing.T) {
	scripts(t, map[string]string{
		"the folder is removed": `
			mkdir out; begin -o out/a.rawlat --html out/a.html; rm -r out; finish; says 'Saved to out/a.rawlat'; says p99.9
			ends 0 rawlat report out/a.rawlat; test -s out/a.html`,
		"another file takes the name": `
			begin -o a.rawlat; rm a.rawlat; cp notes.txt a.rawlat; finish; says 'Saved to a.rawlat.new'; cmp notes.txt a.rawlat`,
		"it cannot be saved again": `
			mkdir out; begin -o out/a.rawlat; rm -r out; touch out; finish; says 'is not saved'; says p99.9; lacks 'Saved to'`,
		"a command removes it": `
			ends 0 rawlat trace -o a.rawlat rm a.rawlat; ends 0 rawlat watch -o job rm -r job
			ends 0 rawlat report a.rawlat; ends 0 rawlat report job; says 'rm,'`,
		"the reader has gone": `
			{ rawlat lab $long -o a.rawlat --html a.html 2>&1 || echo $? >status; } | head -2 >.said
			test $(cat status) = 1; test -s a.html
			ends 0 rawlat report a.rawlat; says 'nothing reads the output'
			rawlat report a.rawlat --html b.html 2>&1 | true; test -s b.html`,
	})
}

func TestNothingLeaks(t *testing.T) {
	testenv.Program(t, "zstdcat")
	scripts(t, map[string]string{
		"a watched command": `
			TOKEN=secret OMPI_MCA_token=secret ends 0 rawlat watch -o job --json-file out.json -- /bin/true --password=secret
			lacks secret; lacks secret out.json; zstdcat job/* >.said; lacks secret; says '["true"]'`,
		"set-ups": `
			ends 0 rawlat run --ssh far $quick --repeat 1 -o runs --setup 'a=TOKEN=secret true' '--setup=b=true secret'
			zstdcat runs/*/* >.said; lacks secret; says '"a=..."'; says '"--setup=b=..."'`,
		"old files": `
			noSecret() {
				for flags in --detail '--format latex' '--format markdown' '--html page.html'; do
					ends 0 rawlat report "$1" $flags; lacks secret
				done
				lacks secret page.html
			}
			noSecret old.rawlat; grep -qF -e '--setup a=...' page.html
			mkdir runs; cp old.rawlat runs; zstdcat old.rawlat | sed '1s/"started":"..../"started":"2001/' | zstd >runs/b.rawlat
			noSecret runs; grep -q 'over 2 runs' page.html
			zstdcat $RELEASED/01acee0/watch/alone/job.rawlat | sed 's/"command":\["[^"]*"/&,"secret"/' | zstd >watch.rawlat
			zstdcat watch.rawlat >.said; says secret; noSecret watch.rawlat`,
		"traces": `
			export SUDO_UID=7; both=$RELEASED/01acee0/trace/both.rawlat
			ends 0 rawlat trace -o a.rawlat --json-file a.json --html a.html true; mode 600:7 a.*
			ends 0 rawlat report old.rawlat --html page.html --figures fig; mode 644:0 page.html fig/*; rm fig/*
			ends 0 rawlat report $both --html page.html --figures fig; mode 600:7 page.html fig/*
			ends 0 rawlat report old.rawlat $both --html mixed.html; ends 0 rawlat compare $both $both --html compared.html
			ends 0 rawlat trace --force -o old.rawlat true; mode 600:7 mixed.html compared.html old.rawlat`,
		"names are text": `
			escape=$(printf '\033'); name="a$escape[2J"
			ends 0 rawlat lab $quick -o "$name" --html "$name.html" --figures "$name.d" --pcap "$name.pcapng"; lacks "$escape"
			says 'Saved to a'; test -s "$name"
			refused exists lab $quick -o "$name"; lacks "$escape"
			ends 1 rawlat report "$name.absent"; lacks "$escape"
			ends 127 rawlat watch "./$name.absent"; lacks "$escape"`,
	})
}

func TestTheDeathOfAFarEndIsExplained(t *testing.T) {
	const killServer = `
		killServer() { for p in /proc/[0-9]*; do
			if test "$(cat $p/comm)" = rawlat && grep -qa -e '--child' $p/cmdline; then kill -$1 ${p#/proc/}; return; fi
		done 2>/dev/null; fail no server; }
		`
	scripts(t, map[string]string{
		"run": killServer + `
			rawlat run --ssh far $long -o a.rawlat >.said 2>&1 & await 'grep " udp/" .said'
			killServer KILL; wait $! || true; says 'rawlat on far was killed by SIGKILL'
			ends 0 rawlat report a.rawlat; says SIGKILL`,
		"lab": killServer + `begin; killServer KILL; wait $pid || true; says 'killed by SIGKILL'`,
		"mesh": killServer + `
			rawlat mesh --ssh --hosts a,b --wait block --duration 2s -o a.rawlat >.said 2>&1 & await 'test -s a.rawlat'
			killServer KILL; wait $! || true; says SIGKILL`,
		"at the start": `
			printf '#!/bin/sh\necho no licence >&2; exit 3\n' >broken; chmod +x broken
			refused 'ended with status 3: no licence' run --ssh far --remote-path ./broken
			refused 'ended with status 3: no licence' trace --ssh far --remote-path ./broken --port 1
			refused 'ended with status 3: no licence' doctor --verify far --ssh --remote-path ./broken
			refused 'cannot be run' run --ssh far --remote-path ./notes.txt
			only broken notes.txt old.rawlat`,
	})
}
