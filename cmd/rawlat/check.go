package main

import (
	"cmp"
	"errors"
	"fmt"
	"io"
	"os"
	"path/filepath"
	"slices"
	"time"

	"github.com/spf13/cobra"

	"github.com/rawlat/rawlat/analysis"
	"github.com/rawlat/rawlat/internal/check/benchlog"
	"github.com/rawlat/rawlat/internal/check/claim"
	"github.com/rawlat/rawlat/internal/check/physics"
	"github.com/rawlat/rawlat/internal/report"
	"github.com/rawlat/rawlat/internal/store"
	"github.com/rawlat/rawlat/internal/units"
	"github.com/rawlat/rawlat/rawlat/record"
)

func init() { commands = append(commands, newCheck) }

type checkFlags struct {
	link, transport, cable, size, convention, unit, against string
	hops                                                    int
	claims                                                  []string
	output                                                  reportFlags
}

// checker is a check's flags, parsed.
type checker struct {
	*checkFlags
	path    physics.Path
	options benchlog.Options
	parsed  []claim.Claim
}

func newCheck() *cobra.Command {
	var flags checkFlags
	cmd := &cobra.Command{
		Use:   "check [FILE|-]...",
		Short: "Check a latency claim against physics, or against a measurement",
		Long: `Check a latency claim against physics, or against a measurement.

FILE is another benchmark's output, even inside an e-mail, or a table of size
and latency. With --claim it is a result file or a folder of them, or nothing
for a bare figure. For a claim about a switch, name the direct runs and then
the switched ones. --html and --format make a ticket of the verdict, with the
hosts, the date and the commands that repeat it.

Exit status: 0 plausible, confirmed or unjudged; 3 impossible or refuted;
4 doubtful or inconclusive.`,
		Example: `  rawlat check osu.txt --link 10G --transport tcp
  rawlat check --claim '1.2us half-rtt' --size 8 --link EDR
  rawlat check runs/ --claim 'verbs p50 half-rtt <= 1.2us' --claim 'udp p99 rtt <= 30us'
  rawlat check runs/ --claim 'verbs half-rtt <= 1.2us' --html ticket.html
  rawlat check direct/ switched/ --claim 'switch <= 400ns'
  rawlat check osu.txt --against run.rawlat --transport tcp`,
		RunE: flags.run,
	}
	set := cmd.Flags()
	set.SortFlags = false
	set.StringVar(&flags.link, "link", "",
		"the `LINK` that was said to be used, such as 1GbE, 25Gb/s, QDR, HDR100 or 2x10G")
	set.StringVar(&flags.transport, "transport", "",
		"the `NAME` of what was said to be used: tcp, udp, rdma or bypass (default: what the log shows)")
	set.StringVar(&flags.cable, "cable", "",
		"the `LENGTH` from host to host, such as 30m; for a switch claim, what the switched path has more")
	set.IntVar(&flags.hops, "hops", 0, "there are `N` switches between the hosts")
	set.StringArrayVar(&flags.claims, "claim", nil,
		"a `CLAIM` such as '1.2us half-rtt' or 'tcp 64B p99 rtt <= 40us' (repeatable)")
	set.StringVar(&flags.size, "size", "", "the message `SIZE`, where the log or the claim does not give it")
	set.StringVar(&flags.convention, "convention", "",
		"`WHAT` the times are, where the log does not say: half-rtt or rtt")
	set.StringVar(&flags.unit, "unit", "", "the `UNIT` of a table's times, where it has none: ns, us, ms or s")
	set.StringVar(&flags.against, "against", "",
		"set the log beside this result `FILE`, or folder of them, from the same path")
	flags.output.registerMedia(cmd)
	return cmd
}

func (f *checkFlags) run(cmd *cobra.Command, paths []string) error {
	c := checker{checkFlags: f}
	// Only the files can say whether an unknown word is a plugin's layer.
	err := c.parse()
	if err != nil && (!errors.Is(err, claim.ErrUnknownWord) || !slices.ContainsFunc(paths, isResult)) {
		return usageError{err}
	}
	if err := c.output.check(cmd); err != nil {
		return err
	}
	var log benchlog.Log
	switch {
	case len(c.claims) > 0 && len(paths) > 0:
		return c.checkMeasurement(cmd, paths)
	case len(c.parsed) > 0:
		for _, bare := range c.parsed {
			run, err := bare.AsRun()
			if err != nil {
				return usageError{err}
			}
			log.Runs = append(log.Runs, run)
		}
	case len(paths) != 1:
		return usageError{errors.New("name one log, or - for standard input, or give a --claim")}
	default:
		if log, err = c.readLog(cmd.InOrStdin(), paths[0]); err != nil {
			return err
		}
	}
	if c.path.Link == nil && (c.cable != "" || c.hops > 0) {
		return usageError{errors.New("--cable and --hops add to a link: give --link too")}
	}
	judged := physics.Judge(log, c.path)
	measured := report.Side{Name: c.against}
	if c.against != "" {
		if measured.Runs, err = report.Runs(c.against); err != nil {
			return err
		}
		judged.SetBeside(measured.Runs)
	}
	statuses := map[physics.Verdict]status{physics.Impossible: statusAgainst, physics.Doubtful: statusDoubtful}
	return cmp.Or[error](c.output.show(cmd, report.OfCheck(judged, ownCommand(), measured)), statuses[judged.Verdict])
}

func (c *checker) parse() (err error) {
	if c.link != "" {
		link, err := physics.ParseLink(c.link)
		if err != nil {
			return err
		}
		c.path.Link = &link
	}
	if c.cable != "" {
		if c.path.CableMetres, err = units.ParseLength(c.cable); err != nil {
			return err
		}
	}
	c.path.Hops = c.hops
	if c.hops < 0 || c.hops > 255 {
		return errors.New("--hops counts switches: give 0 to 255")
	}
	if c.size != "" {
		size, err := units.ParseSize(c.size)
		if err != nil {
			return err
		}
		c.options.Size = &size
	}
	if c.path.Transport, err = physics.ParseTransport(c.transport); err != nil {
		return err
	}
	if c.options.Convention, err = physics.ParseConvention(c.convention); err != nil {
		return err
	}
	if c.unit != "" {
		if !slices.Contains([]string{"ns", "us", "µs", "ms", "s"}, c.unit) {
			return fmt.Errorf("%q is not a unit: write ns, us, ms or s", c.unit)
		}
		c.options.Unit, _ = time.ParseDuration("1" + c.unit)
	}
	return c.parseClaims()
}

func (c *checker) parseClaims(measured ...record.Layer) error {
	c.parsed = nil
	for _, text := range c.claims {
		parsed, err := claim.Parse(text, measured...)
		if err != nil {
			return err
		}
		parsed.Size = cmp.Or(parsed.Size, c.options.Size)
		c.parsed = append(c.parsed, parsed)
	}
	return nil
}

// isResult reports whether a path is a result file, whole or not, or a folder. It never reads from a pipe.
func isResult(path string) bool {
	info, err := os.Stat(path)
	return err == nil && (info.IsDir() || filepath.Ext(path) == store.Extension || store.KindOf(path) != "")
}

func (c *checker) readLog(in io.Reader, path string) (benchlog.Log, error) {
	name := "standard input"
	if path != "-" {
		if isResult(path) {
			return benchlog.Log{}, usageError{fmt.Errorf("%s is not another tool's log; "+
				"to check rawlat's own results, add a claim such as --claim 'udp p50 rtt <= 20us'", path)}
		}
		file, err := os.Open(path)
		if err != nil {
			return benchlog.Log{}, err
		}
		defer file.Close()
		in, name = file, path
	}
	log, err := benchlog.Read(in, c.options)
	if err != nil {
		return log, fmt.Errorf("%s: %w", name, err)
	}
	return log, nil
}

func (c *checker) checkMeasurement(cmd *cobra.Command, paths []string) error {
	if c.against != "" {
		return usageError{errors.New("--against goes with another tool's log; for a claim about a switch, " +
			"name the direct runs and then the switched ones")}
	}
	if c.transport != "" || c.hops > 0 {
		return usageError{errors.New("--transport and --hops do not choose among a measurement's series: " +
			"name the layer in the claim, as in 'verbs p50 half-rtt <= 1.2us'")}
	}
	sides := make([][]*analysis.Summary, len(paths))
	for i, path := range paths {
		info, err := os.Stat(path)
		hasContent := err == nil && info.Mode().IsRegular() && info.Size() > 0
		if path == "-" || hasContent && !isResult(path) {
			return usageError{fmt.Errorf("%s is not a result file, which --claim needs; "+
				"another tool's log is checked with --link or --against", path)}
		}
		if sides[i], err = report.Runs(path); err != nil {
			return err
		}
	}
	var layers []record.Layer
	for _, run := range slices.Concat(sides...) {
		for _, series := range run.Series {
			layers = append(layers, series.Layer)
		}
	}
	if err := c.parseClaims(layers...); err != nil {
		return usageError{err}
	}
	evidence, err := claim.Arrange(c.parsed, sides)
	if err != nil {
		return usageError{err}
	}
	evidence.Switch.CableMetres = c.path.CableMetres
	if c.path.Link != nil {
		evidence.Switch.Link = c.path.Link.Rate
	}
	judged, err := claim.Judge(c.parsed, evidence)
	if err != nil {
		return err
	}
	statuses := map[claim.Verdict]status{claim.Refuted: statusAgainst, claim.Inconclusive: statusDoubtful}
	named := make([]report.Side, len(paths))
	for i, path := range paths {
		named[i] = report.Side{Name: path, Runs: sides[i]}
	}
	return cmp.Or[error](c.output.show(cmd, report.OfCheck(judged, ownCommand(), named...)), statuses[judged.Verdict])
}
