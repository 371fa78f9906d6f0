//! The kinds of resource, and how each is listed, according to AWS's service models.

use crate::aws::client::{Api, S3_API};

const fn query(name: &'static str, variable: &'static str, version: &'static str) -> Api {
    Api { name, variable, version, target: "" }
}

const EC2: Api = query("ec2", "EC2", "2016-11-15");
const ELB: Api = query("elasticloadbalancing", "ELASTIC_LOAD_BALANCING", "2012-06-01");
const ELB_V2: Api = query("elasticloadbalancing", "ELASTIC_LOAD_BALANCING_V2", "2015-12-01");
const IAM: Api = query("iam", "IAM", "2010-05-08");
const LAMBDA: Api = query("lambda", "LAMBDA", "2015-03-31");
const RDS: Api = query("rds", "RDS", "2014-10-31");

/// RDS names the items of each list differently.
const RDS_ITEMS: &[&str] = &[
    "member",
    "DBInstance",
    "DBInstanceAutomatedBackupsReplication",
    "DBInstanceRole",
    "DBInstanceStatusInfo",
    "DBParameterGroup",
    "DBSecurityGroup",
    "DomainMembership",
    "OptionGroupMembership",
    "ProcessorFeature",
    "ReadReplicaDBClusterIdentifier",
    "ReadReplicaDBInstanceIdentifier",
    "Subnet",
    "Tag",
    "VpcSecurityGroupMembership",
];

#[derive(Clone, Copy, Debug)]
pub(super) enum Call {
    /// An action of the Query protocol.
    Action(&'static str),
    /// A path that answers with XML.
    Xml(&'static str),
    /// A path that answers with JSON.
    Json(&'static str),
}

#[derive(Debug)]
pub(super) struct Resource {
    pub(super) name: &'static str,
    pub(super) api: &'static Api,
    pub(super) call: Call,
    pub(super) input: &'static [(&'static str, &'static str)],
    /// The request parameter for a page's token, and the JSON pointer to the next token in a reply.
    pub(super) token: (&'static str, &'static str),
    /// The JSON pointer to the resources in a reply.
    pub(super) list: &'static str,
    /// The names of the XML elements that are items of lists.
    pub(super) items: &'static [&'static str],
    /// The member that identifies a resource.
    pub(super) id: &'static str,
    /// Whether every region gives the same ones.
    pub(super) is_global: bool,
}

const PAGED: &[(&str, &str)] = &[("MaxResults", "500")];

const fn ec2(name: &'static str, action: &'static str, list: &'static str, id: &'static str) -> Resource {
    let (call, token) = (Call::Action(action), ("NextToken", "/nextToken"));
    Resource { name, api: &EC2, call, input: PAGED, token, list, items: &["item"], id, is_global: false }
}

const LOAD_BALANCERS: Resource = Resource {
    name: "load_balancers",
    api: &ELB_V2,
    call: Call::Action("DescribeLoadBalancers"),
    input: &[],
    token: ("Marker", "/DescribeLoadBalancersResult/NextMarker"),
    list: "/DescribeLoadBalancersResult/LoadBalancers",
    items: &["member"],
    id: "LoadBalancerArn",
    is_global: false,
};

pub(super) const RESOURCES: [Resource; 16] = [
    ec2("ec2_instances", "DescribeInstances", "/reservationSet", "instanceId"),
    ec2("ec2_volumes", "DescribeVolumes", "/volumeSet", "volumeId"),
    // Without an owner, every public snapshot and image comes too.
    Resource {
        input: &[("MaxResults", "500"), ("Owner.1", "self")],
        ..ec2("ebs_snapshots", "DescribeSnapshots", "/snapshotSet", "snapshotId")
    },
    Resource {
        input: &[("MaxResults", "500"), ("Owner.1", "self"), ("IncludeDisabled", "true")],
        ..ec2("ec2_images", "DescribeImages", "/imagesSet", "imageId")
    },
    Resource { input: &[], ..ec2("ec2_addresses", "DescribeAddresses", "/addressesSet", "publicIp") },
    Resource { input: &[], ..ec2("ec2_key_pairs", "DescribeKeyPairs", "/keySet", "keyName") },
    ec2("ec2_security_groups", "DescribeSecurityGroups", "/securityGroupInfo", "groupId"),
    ec2("vpcs", "DescribeVpcs", "/vpcSet", "vpcId"),
    ec2("vpc_subnets", "DescribeSubnets", "/subnetSet", "subnetId"),
    ec2("vpc_network_acls", "DescribeNetworkAcls", "/networkAclSet", "networkAclId"),
    LOAD_BALANCERS,
    Resource {
        name: "classic_load_balancers",
        api: &ELB,
        list: "/DescribeLoadBalancersResult/LoadBalancerDescriptions",
        id: "LoadBalancerName",
        ..LOAD_BALANCERS
    },
    Resource {
        name: "rds_instances",
        api: &RDS,
        call: Call::Action("DescribeDBInstances"),
        input: &[],
        token: ("Marker", "/DescribeDBInstancesResult/Marker"),
        list: "/DescribeDBInstancesResult/DBInstances",
        items: RDS_ITEMS,
        id: "DBInstanceIdentifier",
        is_global: false,
    },
    Resource {
        name: "lambda_functions",
        api: &LAMBDA,
        call: Call::Json("/2015-03-31/functions"),
        input: &[],
        token: ("Marker", "/NextMarker"),
        list: "/Functions",
        items: &[],
        id: "FunctionArn",
        is_global: false,
    },
    Resource {
        name: "s3_buckets",
        api: &S3_API,
        call: Call::Xml("/"),
        // An account with over 10,000 buckets must ask for pages.
        input: &[("max-buckets", "1000")],
        token: ("continuation-token", "/ContinuationToken"),
        list: "/Buckets",
        items: &["Bucket"],
        id: "Name",
        is_global: true,
    },
    Resource {
        name: "iam_users",
        api: &IAM,
        call: Call::Action("ListUsers"),
        input: &[],
        token: ("Marker", "/ListUsersResult/Marker"),
        list: "/ListUsersResult/Users",
        items: &["member"],
        id: "Arn",
        is_global: true,
    },
];
