# Packs the finished tree that `cargo xtask dist` names in the macro `tree`.
%global __os_install_post %{nil}
%global _build_id_links none
%global _binary_payload w6.gzdio

Name: condor-watchdog
Version: %{product_version}
Release: 1
Summary: Preempts a runaway HTCondor job before the node swaps or fills
License: Apache-2.0 AND (MIT OR GPL-2.0-only)
AutoReqProv: no

%description
It counts each job's memory charges and writes with eBPF, pauses the offender
at the moment the node runs short, and has HTCondor hold it with a reason.

%install
cp -a %{tree}/. %{buildroot}

%post
if [ -d /run/systemd/system ]; then
    systemctl daemon-reload || :
    systemctl try-restart condor-watchdog || :
fi
[ "$1" -gt 1 ] || cat /usr/share/condor-watchdog/next-steps.txt

%preun
if [ "$1" -eq 0 ] && [ -d /run/systemd/system ]; then
    condor-watchdog disable || :
    systemctl disable --quiet --now condor-watchdog || :
    systemctl stop condor-watchdog-keeper || :
fi
# A drop-in that was saved by hand then leaves HTCondor with its own memory limit too.
[ "$1" -gt 0 ] || rm -f /var/lib/condor-watchdog/lenient.conf

%postun
[ ! -d /run/systemd/system ] || systemctl daemon-reload || :

%files
%defattr(-, root, root)
%dir /etc/condor-watchdog
%dir /etc/condor-watchdog/conf.d
%config(noreplace) /etc/condor-watchdog/config.toml
/usr/bin/condor-watchdog
/usr/lib/systemd/system/condor-watchdog.service
/usr/lib/systemd/system/condor-watchdog-keeper.service
/usr/share/condor-watchdog
%doc /usr/share/doc/condor-watchdog
%doc /usr/share/man/man1/*
/usr/share/bash-completion/completions/*
/usr/share/fish/vendor_completions.d/*
/usr/share/zsh/site-functions/*
