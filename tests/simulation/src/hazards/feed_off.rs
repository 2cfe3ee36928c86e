//! A cluster turns the change feed off or on, so that others must read it in another form.

use std::time::Duration;

use cloudmap_sim::{Effect, Fault};
use k8s_openapi::jiff::SignedDuration;
use tokio::time::sleep;

use super::driver::{mirrored, pair, throughout, web, within};
use crate::clusterset::cluster::{FEED_OFF, INSTANCES, PACKED};
use crate::peer::{CLUSTERSET, FEED};
use crate::seeds;

#[test]
fn turning_the_feed_off_and_on_writes_no_slice_away_even_if_it_is_killed_halfway() {
    for (flags, killed_after) in seeds::cases([
        (PACKED, 0),
        (PACKED, 4),
        (PACKED, 30),
        (INSTANCES, 1),
        (INSTANCES, 50),
    ]) {
        seeds::paused(killed_after, async {
            let (simulator, mut east, west) = pair(flags).await;
            for seconds in [killed_after, 180] {
                east.restart(FEED_OFF);
                throughout(seconds, || {
                    west.serves(&web(), [1])
                        && (east.names_pages(&simulator) || mirrored(&simulator, &web()) == 1)
                        && west.metric(r#"peer_stale{peer="east"}"#) != Some(1.0)
                })
                .await;
            }
            assert_eq!(east.beacon(&simulator), None);
            let pages = simulator.admin().service(FEED, &east.pages_service());
            assert!(pages.is_none());
            east.run(&web(), [2]);
            within(15, || west.serves(&web(), [2])).await;

            for seconds in [killed_after, 120] {
                east.restart(flags);
                throughout(seconds, || west.serves(&web(), [2])).await;
            }
            assert_eq!(mirrored(&simulator, &web()), usize::from(flags != PACKED));
            east.run(&web(), [3]);
            within(5, || west.serves(&web(), [3])).await;
            assert!(west.imports_by_pages(&web()));
        });
    }
}

#[test]
fn the_beacon_names_the_pages_for_as_long_as_the_mirror_cannot_be_written() {
    seeds::paused(0, async {
        let (simulator, mut east, west) = pair(PACKED).await;
        simulator.inject(Fault::new(Effect::AccessDenied).writes().namespace("shop"));
        east.restart(FEED_OFF);
        throughout(300, || east.names_pages(&simulator)).await;
        east.run(&web(), [2]);
        within(5, || west.serves(&web(), [2])).await;

        simulator.clear_faults();
        within(200, || {
            assert!(west.serves(&web(), [2]));
            east.beacon(&simulator).is_none()
        })
        .await;
    });
}

#[test]
fn the_last_beacon_goes_once_a_denial_of_its_removal_has_ended() {
    seeds::paused(0, async {
        let (simulator, mut east, west) = pair(INSTANCES).await;
        east.restart(FEED_OFF);
        within(60, || !east.names_pages(&simulator)).await;
        simulator.inject(Fault::new(Effect::AccessDenied).caller("east"));
        sleep(Duration::from_secs(100)).await;
        assert!(east.beacon(&simulator).is_some());

        simulator.clear_faults();
        within(120, || east.beacon(&simulator).is_none()).await;
        sleep(Duration::from_secs(150)).await;
        assert!(west.serves(&web(), [1]));
        assert_ne!(west.metric(r#"peer_stale{peer="east"}"#), Some(1.0));
    });
}

/// Whenever the pod comes, and however late the importer hears of the last beacon.
#[test]
fn a_pod_whose_instance_is_stuck_while_the_feed_goes_off_is_never_imported_and_then_lost() {
    for comes_after in seeds::cases([0, 1, 2, 4, 8, 20, 40]) {
        seeds::paused(comes_after, async {
            let (simulator, mut east, west) = pair(PACKED).await;
            let feed = Fault::new(Effect::ServerError).service(CLUSTERSET);
            let late = simulator.inject(feed.caller("west"));
            east.restart(FEED_OFF);
            within(60, || mirrored(&simulator, &web()) == 1).await;
            sleep(Duration::from_secs(comes_after)).await;
            simulator.inject(Fault::new(Effect::StallOperation).service("web"));
            east.run(&web(), [1, 2]);
            let mut had = 1;
            for seconds in [20, 300] {
                throughout(seconds, || {
                    let has = west.serving(&web()).len();
                    std::mem::replace(&mut had, has) <= has
                })
                .await;
                simulator.clear_fault(late);
            }

            simulator.clear_faults();
            within(200, || {
                west.serves(&web(), [1, 2]) && east.beacon(&simulator).is_none()
            })
            .await;
        });
    }
}

#[test]
fn slices_stay_until_a_read_shows_the_form_that_the_beacon_names() {
    for (before, after) in [(FEED_OFF, PACKED), (PACKED, FEED_OFF)] {
        seeds::paused(0, async {
            let (simulator, mut east, west) = pair(before).await;
            let new_form = if after == PACKED {
                east.pages_service()
            } else {
                "web".into()
            };
            let unreadable = Fault::new(Effect::ServerError).caller("west");
            simulator.inject(unreadable.service(&new_form));
            east.restart(after);
            throughout(400, || west.serves(&web(), [1])).await;
            let forms = (east.stored_pages(&simulator), mirrored(&simulator, &web()));
            assert_eq!(forms.0.len() + forms.1, 1, "the old form is still there");

            simulator.clear_faults();
            east.run(&web(), [1, 2]);
            within(60, || west.serves(&web(), [1, 2])).await;
        });
    }
}

#[test]
fn an_importer_that_missed_the_feed_going_off_follows_a_removal_after_a_minute_of_reads() {
    seeds::paused(0, async {
        let (_, mut east, mut west) = pair(PACKED).await;
        west.stop(0, true);
        east.restart(FEED_OFF);
        sleep(Duration::from_secs(120)).await;
        east.run(&web(), [2]);
        sleep(Duration::from_secs(10)).await;
        west.start(0, SignedDuration::ZERO);
        within(75, || west.serves(&web(), [2])).await;
    });
}

/// Release 0.2.0 skips a beacon without the first two, and prunes pages without the third.
#[test]
fn the_beacon_keeps_the_attributes_of_version_1_as_constants() {
    seeds::paused(0, async {
        let (simulator, east, west) = pair(INSTANCES).await;
        east.run(&web(), [2]);
        within(5, || west.serves(&web(), [2])).await;
        sleep(Duration::from_secs(20)).await;
        let (_, beacon) = east.beacon(&simulator).unwrap();
        let get = |key: &str| beacon.get(key).map(String::as_str);
        assert_eq!(
            ["MCS_SEQUENCE", "MCS_FORGOTTEN", "MCS_READS"].map(get),
            ["0", "0", "pages"].map(Some)
        );
        assert_eq!(["MCS_BRIEF", "MCS_FULL"].map(get), [None; 2]);
        assert_eq!(get("MCS_CHANGES").unwrap_or_default(), "");
    });
}

#[test]
fn a_beacon_that_a_late_write_brings_back_is_removed_again() {
    seeds::paused(0, async {
        let (simulator, mut east, west) = pair(INSTANCES).await;
        east.restart(FEED_OFF);
        within(30, || !east.names_pages(&simulator)).await;
        let (id, last) = east.beacon(&simulator).unwrap();
        sleep(Duration::from_secs(180)).await;
        assert_eq!(east.beacon(&simulator), None);

        simulator.admin().put_instance(FEED, CLUSTERSET, &id, last);
        within(60, || east.beacon(&simulator).is_none()).await;
        throughout(180, || west.serves(&web(), [1])).await;
    });
}
