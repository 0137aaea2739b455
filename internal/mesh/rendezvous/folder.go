package rendezvous

import (
	"cmp"
	"crypto/rand"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"path/filepath"
	"strconv"
	"syscall"
)

// invitationFile is the file on a shared file system that holds one job's invitation.
// It lies in a folder of the user's own, since it holds the job's key.
type invitationFile struct{ folder, name string }

func (j Job) invitationFile() (invitationFile, error) {
	name := fmt.Sprintf("job-%s-of-%d", cmp.Or(j.Self.Job, "unnamed"), j.Self.Size)
	if j.Folder != "" {
		return invitationFile{filepath.Join(j.Folder, "rawlat-"+strconv.Itoa(os.Getuid())), name}, nil
	}
	// Not XDG_CACHE_HOME, which clusters often put on each node's own disk.
	home, err := os.UserHomeDir()
	if err != nil {
		return invitationFile{}, fmt.Errorf("%w: name a folder that all nodes share with --rendezvous", err)
	}
	return invitationFile{filepath.Join(home, ".cache", "rawlat", "rendezvous"), name}, nil
}

var errNotPrivate = errors.New("is not private to this user")

// open checks the folder that it has opened, so that nobody can swap it in between.
// Opening it also makes an NFS client look afresh at what it holds.
func (f invitationFile) open() (*os.Root, error) {
	root, err := os.OpenRoot(f.folder)
	if err != nil {
		return nil, err
	}
	info, err := root.Stat(".")
	if err == nil && (int(info.Sys().(*syscall.Stat_t).Uid) != os.Getuid() || info.Mode().Perm()&0o077 != 0) {
		err = fmt.Errorf("%s %w: remove it, run chmod 700 on it, or choose another folder with --rendezvous", f.folder,
			errNotPrivate)
	}
	if err != nil {
		return nil, errors.Join(err, root.Close())
	}
	return root, nil
}

// post replaces whatever an earlier job left, in one move.
func (f invitationFile) post(text string) error {
	if err := os.MkdirAll(f.folder, 0o700); err != nil {
		return fmt.Errorf("cannot make the rendezvous folder (%w): name one that all nodes share with --rendezvous", err)
	}
	root, err := f.open()
	if err != nil {
		return err
	}
	defer root.Close()
	draft := "draft-" + rand.Text()
	if err = root.WriteFile(draft, []byte(text+"\n"), 0o600); err == nil {
		err = root.Rename(draft, f.name)
	}
	if err != nil {
		_ = root.Remove(draft)
		return fmt.Errorf("cannot write to %s (%w): name another folder with --rendezvous", f.folder, err)
	}
	return nil
}

// read returns "" while there is no invitation.
func (f invitationFile) read() (string, error) {
	const longest = 4096
	var file *os.File
	root, err := f.open()
	if err == nil {
		defer root.Close()
		file, err = root.Open(f.name)
	}
	if errors.Is(err, fs.ErrNotExist) {
		return "", nil
	} else if err != nil {
		return "", err
	}
	defer file.Close()
	text, err := io.ReadAll(io.LimitReader(file, longest))
	return string(text), err
}

func (f invitationFile) clear() { _ = os.Remove(filepath.Join(f.folder, f.name)) }
