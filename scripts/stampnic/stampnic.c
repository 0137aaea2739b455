// SPDX-License-Identifier: MIT OR GPL-2.0-only
/* Two Ethernet adapters on one cable, stamp0 and stamp1, each with a PTP clock of
 * its own. A frame is stamped exactly wire_ns after it left, so even under
 * emulation "wire + switch" must be twice that. For test guests only. */
#include <linux/etherdevice.h>
#include <linux/ethtool.h>
#include <linux/module.h>
#include <linux/net_tstamp.h>
#include <linux/ptp_clock_kernel.h>
#include <linux/version.h>

#if LINUX_VERSION_CODE < KERNEL_VERSION(6, 11, 0)
#define kernel_ethtool_ts_info ethtool_ts_info
#endif

/* All can be changed at run time, in /sys/module/stampnic/parameters. */
static int wire_ns = 50000, ppm, tx_stamps = 1, late_us, software = 1, restart_ms, settings;
module_param(wire_ns, int, 0644);   /* one way */
module_param(ppm, int, 0644);       /* how fast stamp1's clock runs */
module_param(tx_stamps, int, 0644); /* 0 never, 1 all, 2 one at a time from a work queue, as ixgbe */
module_param(late_us, int, 0644);   /* how long after its frame a transmit stamp is reported */
/* 0: no software stamp on sending, as mlx5 before Linux 6.16. 2: left off most short frames, as bnxt. */
module_param(software, int, 0644);
/* If not 0, the driver calls itself mlx4_en, and like that one takes the link down to change its stamps. */
module_param(restart_ms, int, 0644);
module_param(settings, int, 0644); /* counts such changes */

#define SHORT_FRAME 256

struct port {
	struct net_device *dev;
	struct port *peer;
	struct hwtstamp_config config;
	struct ptp_clock_info clock;
	struct ptp_clock *ptp;
	struct sk_buff_head wire; /* on their way here */
	unsigned int short_frames;
	struct hrtimer interrupt;
	struct napi_struct napi;
	struct sk_buff_head unreported; /* sent, and stamped at DUE */
	struct delayed_work report, restart;
};
static struct port *ports[2];

#define DUE(skb) (*(s64 *)(skb)->cb)

static s64 clock_at(struct port *p, s64 now)
{
	return p == ports[0] ? now + 1000 * NSEC_PER_SEC : now + now * ppm / 1000000 + 1700000000 * NSEC_PER_SEC;
}

static int clock_get(struct ptp_clock_info *clock, struct timespec64 *ts)
{
	*ts = ns_to_timespec64(clock_at(container_of(clock, struct port, clock), ktime_get_ns()));
	return 0;
}
static int clock_set(struct ptp_clock_info *clock, const struct timespec64 *ts) { return -EOPNOTSUPP; }
static int clock_step(struct ptp_clock_info *clock, s64 by) { return -EOPNOTSUPP; }
static int clock_slew(struct ptp_clock_info *clock, long by) { return -EOPNOTSUPP; }

static void report_stamps(struct work_struct *work)
{
	struct port *p = container_of(work, struct port, report.work);
	struct sk_buff *skb;

	/* Only this function takes from the queue, so its head stays. */
	while ((skb = skb_peek(&p->unreported))) {
		struct skb_shared_hwtstamps stamp = { .hwtstamp = clock_at(p, DUE(skb)) };

		if (ktime_get_ns() - DUE(skb) < late_us * NSEC_PER_USEC) {
			schedule_delayed_work(&p->report, 1);
			return;
		}
		skb_unlink(skb, &p->unreported);
		skb_tstamp_tx(skb, &stamp);
		consume_skb(skb);
	}
}

static void end_restart(struct work_struct *work)
{
	netif_carrier_on(container_of(work, struct port, restart.work)->dev);
}

static netdev_tx_t transmit(struct sk_buff *skb, struct net_device *dev)
{
	struct port *p = netdev_priv(dev), *peer = p->peer;
	unsigned int length = max_t(unsigned int, skb->len, ETH_ZLEN);
	bool linked = netif_running(peer->dev) && netif_carrier_ok(peer->dev);
	struct sk_buff *copy = linked ? netdev_alloc_skb_ip_align(peer->dev, length) : NULL;
	int how = skb_shinfo(skb)->tx_flags & SKBTX_HW_TSTAMP && p->config.tx_type ? tx_stamps : 0;
	struct skb_shared_hwtstamps stamp;
	s64 now;

	if (how == 2 && !skb_queue_empty_lockless(&p->unreported))
		how = 0;
	if (how)
		skb_shinfo(skb)->tx_flags |= SKBTX_IN_PROGRESS;
	if (software == 1 || (software == 2 && (skb->len > SHORT_FRAME || ++p->short_frames % 8 == 0)))
		skb_tx_timestamp(skb);
	now = ktime_get_ns();
	stamp.hwtstamp = clock_at(p, now);
	if (copy) { /* only bytes cross a wire, and short frames are padded */
		skb_copy_bits(skb, 0, skb_put_zero(copy, length), skb->len);
		DUE(copy) = now + wire_ns;
		skb_queue_tail(&peer->wire, copy);
		if (!hrtimer_is_queued(&peer->interrupt))
			hrtimer_start(&peer->interrupt, now + wire_ns, HRTIMER_MODE_ABS);
	}
	if (how == 2 || (how == 1 && late_us)) {
		DUE(skb) = now;
		skb_queue_tail(&p->unreported, skb);
		schedule_delayed_work(&p->report, 0);
		return NETDEV_TX_OK;
	}
	if (how)
		skb_tstamp_tx(skb, &stamp);
	dev_consume_skb_any(skb);
	return NETDEV_TX_OK;
}

static enum hrtimer_restart interrupt(struct hrtimer *timer)
{
	napi_schedule(&container_of(timer, struct port, interrupt)->napi);
	return HRTIMER_NORESTART;
}

static int poll(struct napi_struct *napi, int budget)
{
	struct port *p = container_of(napi, struct port, napi);
	struct sk_buff *skb;
	int done = 0;

	for (; done < budget && (skb = skb_dequeue(&p->wire)); done++) {
		if (DUE(skb) > ktime_get_ns()) {
			skb_queue_head(&p->wire, skb);
			hrtimer_start(&p->interrupt, DUE(skb), HRTIMER_MODE_ABS);
			break;
		}
		if (p->config.rx_filter)
			skb_hwtstamps(skb)->hwtstamp = clock_at(p, DUE(skb));
		skb->protocol = eth_type_trans(skb, p->dev);
		napi_gro_receive(napi, skb);
	}
	if (done < budget)
		napi_complete_done(napi, done);
	return done;
}

static int control(struct net_device *dev, struct ifreq *request, int command)
{
	struct port *p = netdev_priv(dev);
	struct hwtstamp_config config = p->config;

	if (command == SIOCSHWTSTAMP) {
		if (copy_from_user(&config, request->ifr_data, sizeof config))
			return -EFAULT;
		if (config.rx_filter)
			config.rx_filter = HWTSTAMP_FILTER_ALL;
		p->config = config;
		settings++;
		if (restart_ms) {
			netif_carrier_off(dev);
			mod_delayed_work(system_wq, &p->restart, msecs_to_jiffies(restart_ms));
		}
	} else if (command != SIOCGHWTSTAMP) {
		return -EOPNOTSUPP;
	}
	return copy_to_user(request->ifr_data, &config, sizeof config) ? -EFAULT : 0;
}

static int abilities(struct net_device *dev, struct kernel_ethtool_ts_info *info)
{
	info->so_timestamping = SOF_TIMESTAMPING_TX_SOFTWARE | SOF_TIMESTAMPING_RX_SOFTWARE | SOF_TIMESTAMPING_SOFTWARE |
		SOF_TIMESTAMPING_TX_HARDWARE | SOF_TIMESTAMPING_RX_HARDWARE | SOF_TIMESTAMPING_RAW_HARDWARE;
	if (!software)
		info->so_timestamping &= ~SOF_TIMESTAMPING_TX_SOFTWARE;
	info->phc_index = ptp_clock_index(((struct port *)netdev_priv(dev))->ptp);
	info->tx_types = BIT(HWTSTAMP_TX_OFF) | BIT(HWTSTAMP_TX_ON);
	info->rx_filters = BIT(HWTSTAMP_FILTER_NONE) | BIT(HWTSTAMP_FILTER_ALL);
	return 0;
}

static void describe(struct net_device *dev, struct ethtool_drvinfo *info)
{
	strscpy(info->driver, restart_ms ? "mlx4_en" : "stampnic", sizeof info->driver);
}

static const struct ethtool_ops ethtool_ops = {
	.get_ts_info = abilities, .get_drvinfo = describe, .get_link = ethtool_op_get_link,
};
static const struct net_device_ops device_ops = {
	.ndo_start_xmit = transmit, .ndo_eth_ioctl = control, .ndo_set_mac_address = eth_mac_addr,
};

/* There is no exit function: the module lasts as long as the guest. */
static int __init start(void)
{
	for (int i = 0; i < 2; i++) {
		struct net_device *dev = alloc_netdev(sizeof(struct port), "stamp%d", NET_NAME_ENUM, ether_setup);
		struct port *p;

		if (!dev)
			return -ENOMEM;
		p = ports[i] = netdev_priv(dev);
		p->dev = dev;
		p->clock = (struct ptp_clock_info){ .owner = THIS_MODULE, .name = "stampnic",
			.gettime64 = clock_get, .settime64 = clock_set, .adjtime = clock_step, .adjfine = clock_slew };
		p->ptp = ptp_clock_register(&p->clock, NULL);
		if (IS_ERR(p->ptp))
			return PTR_ERR(p->ptp);
		skb_queue_head_init(&p->wire);
		skb_queue_head_init(&p->unreported);
		INIT_DELAYED_WORK(&p->report, report_stamps);
		INIT_DELAYED_WORK(&p->restart, end_restart);
		hrtimer_init(&p->interrupt, CLOCK_MONOTONIC, HRTIMER_MODE_ABS);
		p->interrupt.function = interrupt;
		netif_napi_add(dev, &p->napi, poll);
		napi_enable(&p->napi);
		dev->netdev_ops = &device_ops;
		dev->ethtool_ops = &ethtool_ops;
		/* As in-vm numbers its cards, on a cable after theirs. */
		eth_hw_addr_set(dev, (u8[]){ 0x52, 0x54, 0, 0, 9, i });
	}
	ports[0]->peer = ports[1];
	ports[1]->peer = ports[0];
	return register_netdev(ports[0]->dev) ?: register_netdev(ports[1]->dev);
}
module_init(start);
MODULE_DESCRIPTION("Two adapters with hardware timestamps, for tests");
MODULE_LICENSE("Dual MIT/GPL");
